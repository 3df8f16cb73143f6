"""What a new object of each kind holds, before the fields that tie it to others."""

from typing import Any

Json = dict[str, Any]

DAY = 86_400
ADDRESS = {
    "line1": "12 Harbour Road",
    "line2": None,
    "city": "Portland",
    "state": "ME",
    "postal_code": "04101",
    "country": "US",
}


def unset(names: str) -> Json:
    return dict.fromkeys(names.split())


def _empty(names: str) -> Json:
    return {name: [] for name in names.split()}


def _zero(names: str) -> Json:
    return dict.fromkeys(names.split(), 0)


# Each kind has the prefix of its ids, and its fields.
SHAPES: dict[str, tuple[str, Json]] = {
    "balance_transaction": (
        "txn",
        {"balance_type": "payments", "status": "available", "fee": 0, "fee_details": [], "available_on": 0},
    ),
    "charge": (
        "ch",
        unset("balance_transaction description failure_code failure_message receipt_email shipping")
        | {"amount_refunded": 0, "captured": True, "disputed": False, "refunded": False, "metadata": {}}
        | {"status": "pending", "paid": False, "amount_captured": 0},
    ),
    "checkout.session": (
        "cs_test",
        unset("customer_email invoice payment_intent payment_link setup_intent shipping_cost subscription url")
        | {"mode": "payment", "status": "complete", "payment_status": "paid", "metadata": {}}
        | {"collected_information": unset("business_name individual_name shipping_details")}
        | {"total_details": _zero("amount_discount amount_shipping amount_tax")}
        | {"automatic_tax": {"enabled": False}, "custom_text": {}, "payment_method_types": ["card"], "expires_at": 0}
        | _empty("custom_fields shipping_options"),
    ),
    "credit_note": (
        "cn",
        unset("customer_balance_transaction memo out_of_band_amount reason voided_at")
        | {"status": "issued", "pdf": "https://invoices.example.com/credit.pdf", "metadata": {}}
        | _zero("amount_shipping discount_amount")
        | _empty("discount_amounts pretax_credit_amounts refunds total_taxes"),
    ),
    "credit_note_line_item": (
        "cnli",
        {"type": "custom_line_item", "discount_amount": 0} | _empty("discount_amounts pretax_credit_amounts tax_rates"),
    ),
    "customer": (
        "cus",
        unset("address default_source description phone shipping test_clock")
        | {"invoice_settings": unset("custom_fields default_payment_method footer rendering_options")}
        | {"name": "Robin Buyer", "balance": 0, "delinquent": False, "metadata": {}, "preferred_locales": []},
    ),
    "discount": ("di", {"source": {"type": "coupon", "coupon": None}, "end": None}),
    "dispute": (
        "dp",
        {"reason": "fraudulent", "status": "needs_response", "is_charge_refundable": False, "metadata": {}}
        | {"evidence": {"enhanced_evidence": {}}}
        | _empty("balance_transactions enhanced_eligibility_types"),
    ),
    "entitlements.feature": ("feat", {"active": True, "metadata": {}}),
    "event": ("evt", {"pending_webhooks": 1, "request": unset("id idempotency_key")}),
    "invoice": (
        "in",
        unset("account_name default_payment_method description due_date last_finalization_error parent test_clock")
        | {"status": "open", "attempt_count": 1, "attempted": True, "auto_advance": True, "metadata": {}}
        | {"billing_reason": "manual", "collection_method": "charge_automatically", "currency": "usd"}
        | {"status_transitions": unset("finalized_at marked_uncollectible_at paid_at voided_at")}
        | {"automatic_tax": {"enabled": False}, "issuer": {"type": "self"}, "payment_settings": {}}
        | _zero("amount_overpaid amount_paid amount_paid_off_stripe amount_shipping ending_balance starting_balance")
        | _zero("post_payment_credit_notes_amount pre_payment_credit_notes_amount")
        | _empty("default_tax_rates discounts total_discount_amounts total_pretax_credit_amounts total_taxes"),
    ),
    "invoice_payment": (
        "inpay",
        {"is_default": True, "status": "open", "amount_paid": None, "status_transitions": unset("canceled_at paid_at")},
    ),
    "item": ("li", {"amount_discount": 0, "amount_tax": 0, "metadata": {}}),
    "line_item": (
        "il",
        unset("description parent pricing")
        | {"discountable": True, "metadata": {}}
        | _empty("discount_amounts discounts pretax_credit_amounts taxes"),
    ),
    "payment_intent": (
        "pi",
        unset("canceled_at cancellation_reason description last_payment_error latest_charge next_action")
        | unset("payment_details payment_method receipt_email shipping")
        | {"status": "requires_payment_method", "capture_method": "automatic", "confirmation_method": "automatic"}
        | {"payment_method_types": ["card"], "metadata": {}}
        | _zero("amount_capturable amount_received"),
    ),
    "payment_method": ("pm", {"type": "card", "metadata": {}}),
    "payment_record": ("pr", {"reported_by": "self", "processor_details": {"type": "custom"}, "metadata": {}}),
    "price": (
        "price",
        unset("lookup_key nickname recurring tiers_mode transform_quantity")
        | {"active": True, "billing_scheme": "per_unit", "type": "one_time", "metadata": {}},
    ),
    "product": (
        "prod",
        unset("default_price description shippable url")
        | {"name": "Field guide", "active": True, "type": "service", "metadata": {}, "updated": 0}
        | _empty("images marketing_features"),
    ),
    "product_feature": ("prodft", {}),
    "refund": ("re", unset("balance_transaction reason") | {"status": "succeeded", "metadata": {}}),
    "subscription": (
        "sub",
        unset("cancel_at canceled_at default_payment_method ended_at latest_invoice pause_collection schedule")
        | unset("default_source pending_update test_clock trial_end trial_start")
        | {"trial_settings": {"end_behavior": {"missing_payment_method": "create_invoice"}}}
        | {"cancel_at_period_end": False, "collection_method": "charge_automatically", "metadata": {}}
        | {"cancellation_details": unset("comment feedback reason"), "billing_mode": {"type": "flexible"}}
        | {"automatic_tax": {"enabled": False}, "invoice_settings": {"issuer": {"type": "self"}}}
        | _empty("billing_schedules discounts"),
    ),
    "subscription_item": ("si", {"quantity": 1, "discounts": [], "metadata": {}}),
    "test_helpers.test_clock": ("clock", {"name": None, "status": "ready", "status_details": {}}),
    "v2.core.event": ("evt", {"snapshot_event": None}),
    "webhook_endpoint": (
        "we",
        unset("api_version application description") | {"status": "enabled", "enabled_events": ["*"], "metadata": {}},
    ),
}
# Every stored object has `created` and `livemode`, but Stripe shows neither on some kinds.
NOT_SHOWN = {
    "balance_transaction": {"livemode"},
    "credit_note_line_item": {"created"},
    "discount": {"created", "livemode"},
    "entitlements.feature": {"created"},
    "item": {"created", "livemode"},
    "line_item": {"created"},
    "product_feature": {"created"},
    "refund": {"livemode"},
    "subscription_item": {"livemode"},
}


def plan_of(price: Json) -> Json:
    """A subscription's item shows its price a second time, in the form that came before prices."""
    same = ("id", "active", "billing_scheme", "created", "currency", "livemode", "metadata", "nickname", "product")
    recurring = {"interval": "month", "interval_count": 1, "usage_type": "licensed"} | (price["recurring"] or {})
    return {name: price[name] for name in same} | recurring | {"object": "plan", "amount": price["unit_amount"]}
