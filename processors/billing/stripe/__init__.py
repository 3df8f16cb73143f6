"""All of billing that uses the network. It reads, and turns what Stripe says into records."""
