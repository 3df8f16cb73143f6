"""Reads the file of `flask link --csv`, as a database or a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from processors.billing.access.decisions import MAX_ACCOUNT
from processors.billing.stripe.fetch import STRIPE_ID

MAX_BYTES = 50 * 2**20
MAX_TITLE_LINES = 20
NOTHING = ("", "NULL", "null", "None", "\\N")  # An export of all users has one of these for a user who never paid.
# A spreadsheet turns a long number into 1.23457E+15, and a column of numbers with gaps can become 42.0.
# It also groups digits, as in 1,007, and leaves a formula such as ="0042" or an error such as #N/A in the file.
MANGLED = re.compile(r"\d+([.,]\d+)?E\+\d+|\d+[.,]0+|\d{1,3}([,.'\u2019 \u00a0\u202f]\d{3})+([.,]\d+)?", re.IGNORECASE)
FORMULA = re.compile(r"=.*|N/A|#(NA|NV|\w/\w|####*|[^\W\d][\w/ ¿¡]*[!?]|[¿¡].*)|Err:\d{3}|NaN|#ERROR", re.IGNORECASE)
CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class BadFile(ValueError):
    pass


class Links(NamedTuple):
    accounts: dict[str, str]  # The key is Stripe's id.
    without_id: int
    without_account: int


def read(content: bytes, id_column: str = "id", account_column: str = "account") -> Links:
    """Raise BadFile, with the line and the remedy, if any row is wrong."""
    if len(content) > MAX_BYTES:
        raise BadFile(f"The file is larger than {MAX_BYTES // 2**20} MiB. Split it.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadFile("The file is not UTF-8 text. Save it as “CSV UTF-8”.") from None
    accounts: dict[str, str] = {}
    without_id = without_account = 0
    for line, object_id, account in _rows(text, id_column.strip().lower(), account_column.strip().lower()):
        if object_id in NOTHING:
            without_id += 1
        elif account in NOTHING:
            without_account += 1
        elif problem := _problem(object_id, account, accounts.setdefault(object_id, account)):
            raise BadFile(f"Line {line}: {problem}")
    if not accounts:
        raise BadFile("The file has no row with both an id and an account.")
    return Links(accounts, without_id, without_account)


def _problem(object_id: str, account: str, first_account: str) -> str | None:
    if not STRIPE_ID.fullmatch(object_id):
        return f"“{object_id[:80]}” is not an id that starts with cus_, sub_, cs_, pi_ or in_."
    if len(account) > MAX_ACCOUNT or CONTROL.search(account):
        return f"{object_id} needs an account of 1 to {MAX_ACCOUNT} characters, on one line and with no control codes."
    if MANGLED.fullmatch(account):
        return f"the account “{account}” looks like a number that a spreadsheet changed. Save the column as text."
    if FORMULA.fullmatch(account):
        return f"the account “{account}” is a spreadsheet's formula or error. Mend the cell, or leave it blank."
    if account == object_id:
        return f"the account is {object_id} itself. Give the id that your app has for the user."
    if account != first_account:
        return f"{object_id} is given both “{first_account}” and “{account}”. Keep one."
    return None


def _rows(text: str, id_column: str, account_column: str) -> Iterator[tuple[int, str, str]]:
    """The header is the first row that has both columns, and shows which delimiter the file uses."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        header: list[str] = []
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                names = [cell.lower() for cell in cells]
                if id_column in names and account_column in names:
                    if names.count(id_column) + names.count(account_column) > 2:
                        raise BadFile(f"Line {reader.line_num}: two columns have the same name. Keep one.")
                    header = names
                elif not header and reader.line_num > MAX_TITLE_LINES:
                    break
                elif header and any(cells):
                    if any(cells[len(header) :]):
                        raise BadFile(
                            f"Line {reader.line_num} has too many cells. Quote a value that has “{delimiter}”."
                        )
                    cell = dict(zip(header, cells, strict=False))
                    yield reader.line_num, cell.get(id_column, ""), cell.get(account_column, "")
        except csv.Error as error:
            raise BadFile(f"Line {reader.line_num} cannot be read: {error}.") from None
        if header:
            return
    raise BadFile(
        f"The file needs a header row with the columns `{id_column}` and `{account_column}`. "
        "If yours have other names, give them with --id-column and --account-column."
    )
