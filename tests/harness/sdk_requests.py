"""Checks a request against the method of Stripe's SDK that would send it. Every test's requests pass through here."""

import functools
import importlib
import inspect
import re
from pathlib import Path
from typing import get_args, get_origin
from urllib.parse import parse_qsl, urlsplit

import stripe

from receiver_dev.stand_in import StandIn
from tests.harness.sdk_types import fields, misfits, options, resolved

SDK = Path(stripe.__file__).parent
METHOD = re.compile(
    r'params: (?:Optional\[\s*)?"(\w+)"[^)]*\) -> "([^"]+)":(?:(?!def ).)*?self\._request\(\s*"(\w+)",\s*"([^"]+)"',
    re.S,
)
DEEPEST_EXPANSION = 4


class CheckedStandIn(StandIn):
    """Fails its test, at the end, if it was sent a request that does not fit the SDK."""

    def __init__(self):
        super().__init__()
        self.requests = set()

    def answer(self, request):
        self.requests.add((request.method, request.path, request.body.decode()))
        return super().answer(request)

    def __exit__(self, *error):
        super().__exit__(*error)
        problems = {problem for each in list(self.requests) for problem in request_misfits(*each)}
        assert not problems, "\n".join(["These requests do not fit Stripe's SDK:", *sorted(problems)])


@functools.cache
def routes():
    """Return each method's verb, the pattern of its path, its module, and the names of its parameters and result."""
    found = []
    for file in SDK.rglob("*_service.py"):
        module = ".".join(("stripe", *file.relative_to(SDK).with_suffix("").parts))
        for params, result, verb, path in METHOD.findall(file.read_text()):
            found.append((verb.upper(), re.compile(re.sub(r"{\w+}", "[^/]+", path)), module, params, result))
    return sorted(found, key=lambda route: route[1].pattern.count("["))  # /invoices/search comes before /invoices/{id}


def request_misfits(method, target, body=""):
    url = urlsplit(target)
    route = next((each for each in routes() if each[0] == method and each[1].fullmatch(url.path)), None)
    if not route:
        return [f"the SDK has no {method} {url.path}"]
    _, _, module, params, result = route
    importlib.import_module(module)
    sent, name = nested(body or url.query), f"{method} {route[1].pattern}"
    problems = misfits(sent, [resolved(params, module)], module, name, as_text=True)
    wrong = [path for path in sent.get("expand", []) if not _expands(result, module, path.split("."))]
    return problems + [f"{name} cannot expand {path}" for path in wrong]


def nested(form):
    """Read `a[b][0]=c` as Stripe does."""
    tree = {}
    for name, value in parse_qsl(form, keep_blank_values=True):
        *parents, last = re.findall(r"[^\[\]]+", name)
        functools.reduce(lambda node, parent: node.setdefault(parent, {}), parents, tree)[last] = value
    return _with_lists(tree)


def _with_lists(node):
    if not isinstance(node, dict):
        return node
    values = {name: _with_lists(each) for name, each in node.items()}
    return list(values.values()) if values and all(map(str.isdigit, values)) else values


def _expands(annotation, module, path):
    """Ids can be expanded, and so can an object or a list that is left out unless it is asked for."""
    if len(path) > DEEPEST_EXPANSION:
        return False
    allowed = options(annotation, module)
    if not path and get_origin(allowed[0]) is list and _expands(get_args(allowed[0])[0], module, path):
        return True
    if not path:
        return any(map(_holds_objects, allowed)) and bool({str, type(None)} & set(allowed))
    for each in allowed:
        if get_origin(each) is list:
            return _expands(get_args(each)[0], module, path)
        if get_origin(each) is stripe.ListObject:
            return path[0] == "data" and _expands(get_args(each)[0], module, path[1:])
        if inspect.isclass(each) and _holds_objects(each) and path[0] in fields(each)[0]:
            return _expands(each.__annotations__[path[0]], each.__module__, path[1:])
    return False


def _holds_objects(annotation):
    kind = get_origin(annotation) or annotation
    return kind is list or (inspect.isclass(kind) and issubclass(kind, stripe.StripeObject))
