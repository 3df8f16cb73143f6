"""The objects that the events of `flask send` name."""

from receiver_dev.stand_in.subscriptions import Subscriptions

ACCOUNT = "sample_user"


def seed(stripe: Subscriptions) -> None:
    """Make an order that was partly refunded, so that it still gives access, a subscription, and a dispute."""
    customer = stripe.customer(id="cus_sample", email="sample@example.com", metadata={"account": ACCOUNT})
    ids = {"session": "cs_sample", "intent": "pi_sample", "charge": "ch_sample"}
    guide = stripe.product(id="prod_sample_guide", metadata={"features": "guide"})
    stripe.order(ACCOUNT, customer=customer, prices=[stripe.price(product=guide, lookup_key="guide")], ids=ids)
    stripe.refund(stripe["ch_sample"], 500, id="re_sample")

    pro = stripe.product(id="prod_sample_plan", name="Pro", metadata={"features": "api, export"})
    stripe.feature(pro, "sso")
    plan = stripe.price(900, product=pro, lookup_key="pro_monthly", interval="month", id="price_sample")
    subscription = stripe.subscription(ACCOUNT, customer=customer, prices=[plan], id="sub_sample")
    invoice = stripe.invoice(subscription, id="in_sample")
    about = {"invoice": invoice["id"], "currency": invoice["currency"]}
    amounts = dict.fromkeys(("amount", "subtotal", "total", "pre_payment_amount"), 100) | {"post_payment_amount": 0}
    note = {"number": "SAMPLE-CN", "customer": customer["id"], "type": "pre_payment", "status": "void"}
    stripe.add("credit_note", id="cn_sample", **about, **amounts, **note)
    payment = {"type": "payment_intent", "payment_intent": "pi_sample_canceled"}
    stripe.add("invoice_payment", id="inpay_sample", **about, amount_requested=900, status="canceled", payment=payment)

    # The dispute is on an order of its own, or else the first event about `cs_sample` would already flag the account.
    course = stripe.price(id="prod_sample_course", name="Course", metadata={"features": "course"})
    disputed = stripe.order(ACCOUNT, customer=customer, prices=[course])
    assert disputed.charge
    stripe.dispute(disputed.charge, id="dp_sample")
