"""The formats that validators check. Any other format is a note for readers, and says nothing about a value."""

from functools import cache
from typing import NamedTuple

from exprgen.constraints.patterns import pattern_term
from exprgen.engine.terms.operators import other_than, sized
from exprgen.engine.terms.term import Term

_HEX = "[0-9a-fA-F]"
_LEAP = "(?:0[48]|[2468][048]|[13579][26])"
_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
DATE = f"(?:{_YEAR}-{_DAY}|(?:[0-9]{{2}}{_LEAP}|{_LEAP}00)-02-29)"
_CLOCK = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
CLOCK_WITH_SECONDS = rf"{_CLOCK}:[0-5][0-9](?:\.[0-9]+)?"
_TIME = f"{CLOCK_WITH_SECONDS}(?:[Zz]|[+-]{_CLOCK})"
_COUNT = "[0-9]{1,6}"
_HOURS = f"T(?=.)(?:{_COUNT}H)?(?:{_COUNT}M)?(?:{_COUNT}S)?"
_DURATION = f"P(?:{_COUNT}W|(?=.)(?:{_COUNT}Y)?(?:{_COUNT}M)?(?:{_COUNT}D)?(?:{_HOURS})?)"

_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
IPV4 = rf"(?:{_OCTET}\.){{3}}{_OCTET}"
_GROUP = f"{_HEX}{{1,4}}"
_LAST_TWO = f"(?:{_GROUP}:{_GROUP}|{IPV4})"
_AFTER_GAP = [*(f"(?:{_GROUP}:){{{count}}}{_LAST_TWO}" for count in range(5, -1, -1)), _GROUP, ""]
_BEFORE_GAP = ["", *(f"(?:(?:{_GROUP}:){{0,{count}}}{_GROUP})?" for count in range(7))]
_GAPPED = "|".join(f"{before}::{after}" for before, after in zip(_BEFORE_GAP, _AFTER_GAP, strict=True))
_IPV6 = f"(?:(?:{_GROUP}:){{6}}{_LAST_TWO}|{_GAPPED})"

_LABEL = "[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_HOSTNAME = rf"{_LABEL}(?:\.{_LABEL})*"
_ATOM = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"
_WORD = "[a-zA-Z0-9]+(?:-+[a-zA-Z0-9]+)*"
_EMAIL = rf"{_ATOM}(?:\.{_ATOM})*@{_WORD}(?:\.{_WORD})*"

_POINTER = "(?:/(?:[^~/]|~[01])*)*"
_VARIABLE = r"[a-zA-Z0-9_]+(?:\*|:[1-9][0-9]{0,2})?"
_TEMPLATE = rf"(?:[!#$&(-;=?-\[\]_a-z~]|%{_HEX}{{2}}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*\}})*"


def _uuid(version: str = _HEX, variant: str = _HEX) -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _uri(relative: bool, letters: str = "") -> str:
    """RFC 3986. With more letters it is RFC 3987."""

    def character(others: str) -> str:
        return f"(?:[a-zA-Z0-9._~!$&'()*+,;={letters}{others}-]|%{_HEX}{{2}})"

    path, segment = f"(?:/{character(':@/')}*)?", character(":@")
    authority = rf"//(?:{character(':')}*@)?(?:\[{_IPV6}\]|{character('')}*)(?::[0-9]*)?{path}"
    start = f"[a-zA-Z][a-zA-Z0-9+.-]*:(?:{authority}|/?(?:{segment}+{path})?)"
    if relative:
        start = f"(?:{start}|{authority}|/(?:{segment}+{path})?|(?:{character('@')}+{path})?)"
    return rf"{start}(?:\?{character(':@/?')}*)?(?:#{character(':@/?')}*)?"


def _regex(depth: int) -> str:
    """The common part of the syntax of regexes, with groups nested so deep."""
    escape = r"\\[dDsSwWnrt!-/:-@\[-`{-~]"
    members = rf"\[\^?(?:a-[fz]|A-[FZ]|[01]-9|[^\\\[\]^&~|-]|{escape})+-?\]"
    group = rf"|\((?:\?:)?{_regex(depth - 1)}\)" if depth else ""
    times = r"(?:[*+?]|\{[0-9]{1,3},?\}|\{[01],[1-9][0-9]{0,2}\})\??"
    return rf"(?:(?:[^\\\[\](){{}}*+?|^$]|{escape}|{members}{group})(?:{times})?|[|^$])*"


class _Format(NamedTuple):
    since: int  # the first draft in which validators check it
    surely: str  # every validator takes these texts
    perhaps: str = "(?s:.*)"  # no validator takes any other
    longest: float = float("inf")


_SOME_DATE, _SOME_TIME, _LETTERS = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d:\d\d(?s:.+)", "\u00a0-\ud7ff"
_FORMATS = {
    "date": _Format(7, DATE, _SOME_DATE),
    "time": _Format(7, _TIME, _SOME_TIME),
    "date-time": _Format(4, f"{DATE}[Tt]{_TIME}", f"{_SOME_DATE}.{_SOME_TIME}"),
    "duration": _Format(2019, _DURATION, "(?s)[+-]?P.*"),
    "email": _Format(4, _EMAIL, "(?s).*@.*"),
    "idn-email": _Format(4, _EMAIL.replace("a-zA-Z", "a-zA-Z" + _LETTERS), "(?s).*@.*"),
    "hostname": _Format(4, _HOSTNAME, r"[\w.-]+\n?", 253),
    "idn-hostname": _Format(7, f"(?!.*--){_HOSTNAME}", longest=253),
    "ipv4": _Format(4, IPV4, IPV4),
    "ipv6": _Format(4, _IPV6, "[0-9a-fA-F.]*:[0-9a-fA-F:.]*"),
    "uri": _Format(4, _uri(False), r"[a-zA-Z][a-zA-Z0-9+.-]*:[!-~]*\n?"),
    "uri-reference": _Format(6, _uri(True), r"[!-~]*\n?"),
    "iri": _Format(7, _uri(False, _LETTERS), "(?s).+:.*"),
    "iri-reference": _Format(7, _uri(True, _LETTERS)),
    "uri-template": _Format(6, _TEMPLATE),
    "json-pointer": _Format(6, _POINTER, _POINTER),
    "relative-json-pointer": _Format(7, f"[1-9]*[0-9](?:#|{_POINTER})", r"(?s)\d.*"),
    "regex": _Format(4, _regex(2)),
    "uuid": _Format(2019, _uuid(), "(?s).{8}-.{4}-.{4}-.{4}-.*"),
    # Pydantic's own
    **{f"uuid{version}": _Format(9999, _uuid(version, "[89abAB]")) for version in "1345678"},
    "ipvanyaddress": _Format(9999, f"{IPV4}|{_IPV6}"),
}


def checked_since(name: str) -> int | None:
    return _FORMATS[name].since if name in _FORMATS else None


@cache
def format_term(name: str, valid: bool) -> Term:
    """Strings that are surely valid or, if that is not wanted, surely invalid."""
    format = _FORMATS[name]
    return sized(pattern_term(format.surely), 0, format.longest) if valid else other_than(pattern_term(format.perhaps))
