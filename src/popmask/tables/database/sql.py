"""Quoting names, and telling a query from other statements."""

import re

from popmask.core.errors import InputError

_NAME = r'"(?:[^"\0]|"")+"|[^."\0]+'
_NOT_CODE = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|`[^`]*`|(?<![\w$])(\$\w*\$).*?\1""", re.DOTALL
)
_READS = r"(?i)[\s(]*(select|with|values|table|from)\b"
_WRITES = r"(?is)\b(into|delete\s+from)\b|[()]\s*update\s.*\bset\b"
WRITES = "the query writes, or is no SELECT statement. popmask only reads a database."
SEVERAL = "the query has more than one statement. Give one SELECT."


def quoted_name(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def parts_of(table: str) -> list[str]:
    """A table's name, after its schema's if it has one. As in SQL, double quotes enclose a name that holds a dot."""
    if not re.fullmatch(rf"(?:(?:{_NAME})\.)?(?:{_NAME})", table):
        raise InputError('write the table as NAME or SCHEMA.NAME, with "double quotes" around a name that has a dot.')
    return [part[1:-1].replace('""', '"') if part[0] == '"' else part for part in re.findall(_NAME, table)]


def table_name(*parts: str) -> str:
    """The inverse of `parts_of`."""
    return ".".join(quoted_name(part) if re.search(r'[."]', part) else part for part in parts)


def single_select(query: str) -> str:
    """The query without its closing semicolon. This gives early, plain messages: the guard is the database's own."""

    def masked(found: re.Match[str]) -> str:
        return (" " if found[0][0] in "-/" else "?") * len(found[0])

    code = _NOT_CODE.sub(masked, query).rstrip("; \t\r\n")
    if not re.match(_READS, code) or re.search(_WRITES, code):
        raise InputError(WRITES)
    if ";" in code:
        raise InputError(SEVERAL)
    return query[: len(code)]
