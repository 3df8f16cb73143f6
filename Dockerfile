# One image for the web process, the worker and every command: `docker run IMAGE worker`, `docker run IMAGE migrate`.

FROM python:3.13-slim
WORKDIR /app
COPY requirements.txt ./
RUN pip install --no-cache-dir --requirement requirements.txt
# This takes your processors too, if they are at the project's root.
COPY . ./
RUN chmod -R a+rX . && useradd --uid 10001 --create-home receiver && install -d -o 10001 -m 700 /spool

USER 10001
ENV SPOOL_DIR=/spool PORT=8000 PYTHONUNBUFFERED=1
EXPOSE 8000
ENTRYPOINT ["python", "-m", "receiver.console"]
CMD ["web"]
