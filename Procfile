release: flask migrate
web: env WEB_CONCURRENCY=${WEB_CONCURRENCY:-0} gunicorn --config python:receiver.ingest.gunicorn_config wsgi:app
worker: rq worker --config receiver.jobs.rq_config --worker-class receiver.jobs.worker.Worker
