"""Random histories of a Stripe account, for tests/billing/test_histories.py. A seed always gives the same one."""
