"""Names of columns, classes and people: how they are compared, and what they usually mean."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from jaxhar.core.errors import listing
from jaxhar.data.units import known_unit

_log = logging.getLogger(__name__)

# Comparing column names

_UNIT_IN_BRACKETS = re.compile(r"(.*?)[\s_]*[(\[{](.*)[)\]}]([\s_.-]*[xyz])?", re.IGNORECASE)
_UNIT_AFTER_AXIS_OR_TIME = re.compile(
    r"(.*(?:[xyz]|time|stamp|elapsed|epoch|start|end|stop)|t|ts)[\s_,/]+(?:in\s+)?([^\s_]+)",
    re.IGNORECASE,
)
_MAX_NAME_LENGTH = 500  # The two patterns above take quadratic time, so longer names skip them.
_AXIS = re.compile(r"[xyz]\d*|\d+[xyz]|(?:[agmq]|acc|accel|gyr|gyro|mag|pos|rot)\d*[xyz]\d*")
_SENSOR_ABBREVIATIONS = {
    **dict.fromkeys(("accelerometer", "acceleration", "accel"), "acc"),
    **dict.fromkeys(("gyroscope", "gyr"), "gyro"),
    **dict.fromkeys(("magnetometer", "magn"), "mag"),
}


def words(name: str) -> list[str]:
    """Returns the lower-case words of a name such as `left_hip`, `Left Hip` or `leftHip`."""
    return key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)).split("_")


@lru_cache(maxsize=2**14)
def key(name: str) -> str:
    """Returns a key that is equal for names that differ only in letter case and punctuation."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).casefold()))


def squashed(name: str) -> str:
    """Returns `userid` for `User ID`, `user_id` and `userId`."""
    return key(name).replace("_", "")


@lru_cache(maxsize=2**14)
def split_unit(header: str) -> tuple[str, str]:
    """Splits `Acc x (m/s²)` into `("Acc x", "m/s^2")`. An unknown unit stays part of the name."""
    if len(header) > _MAX_NAME_LENGTH:
        return header, ""
    match = _UNIT_IN_BRACKETS.fullmatch(header)
    if match and match[1] and (unit := known_unit(match[2])):
        return match[1] + (match[3] or ""), unit
    if (match := _UNIT_AFTER_AXIS_OR_TIME.fullmatch(header)) and (unit := known_unit(match[2])):
        return match[1], unit
    return header, ""


@lru_cache(maxsize=4096)
def bare(header: str) -> str:
    """Returns the name without its unit, capitals and punctuation."""
    return squashed(split_unit(header)[0])


@lru_cache(maxsize=2**14)
def has_axis(name: str) -> bool:
    """Whether the name contains an axis, as `acc_x` does. Such a column is always a channel."""
    return any(_AXIS.fullmatch(word) for word in words(name))


def is_glob(wanted: str) -> bool:
    return "*" in wanted or "?" in wanted


def selects(wanted: str, header: str) -> bool:
    """Whether a name or glob from a setting refers to this column."""
    names = (header, split_unit(header)[0])
    if is_glob(wanted):
        return any(fnmatchcase(name.casefold(), wanted.casefold()) for name in names)
    return any(key(name) == key(wanted) for name in names)


def match_names(wanted: Sequence[str], *spellings: Sequence[str]) -> dict[str, int]:
    """Finds columns by name, ignoring letter case, punctuation and the order of words.

    As a last resort, the usual abbreviations of sensors match too: `Acc X` is `accelerometer_x`.

    Args:
        wanted: The names to look for.
        *spellings: One or more lists that each name the same columns, in the same order.

    Returns:
        The column index of each name that was found. Closer matches are assigned first, and no
        column is used twice.
    """
    found: dict[str, int] = {}
    for form in (str, key, squashed, lambda name: tuple(sorted(words(name))), _sensor_words):
        for names in spellings:
            taken = set(found.values())
            free = {form(n): i for i, n in reversed(list(enumerate(names))) if i not in taken}
            for name in wanted:
                if name not in found and form(name) and form(name) in free:
                    found[name] = free.pop(form(name))
    return found


def _sensor_words(name: str) -> tuple[str, ...]:
    parts = (re.sub(r"^(acc|accel|gyro?|mag)([xyz])$", r"\1 \2", word) for word in words(name))
    found = (word for part in parts for word in part.split() if word != "axis")
    return tuple(sorted(_SENSOR_ABBREVIATIONS.get(word, word) for word in found))


def without_shared_prefix(names: Sequence[str]) -> list[str]:
    """Removes the `P01:` that motion capture systems put before all of one person's markers."""
    owners = {name.rpartition(":")[0] for name in names}
    return [name.rpartition(":")[2] if len(owners) == 1 else name for name in names]


def unique_names(names: Iterable[str]) -> tuple[str, ...]:
    """Numbers repeated names, so that `x, x` becomes `x, x_2`."""
    found: dict[str, str] = {}
    counts: dict[str, int] = {}
    for name in names:
        candidate = name
        while key(candidate) in found:
            counts[name] = counts.get(name, 1) + 1
            candidate = f"{name}_{counts[name]}"
        found[key(candidate)] = candidate
    return tuple(found.values())


def prefixed(sensor: str, name: str) -> str:
    """Puts a sensor's name before a channel's, unless the channel already starts with it."""
    return f"{sensor}_{name}" if sensor and not key(name).startswith(sensor[:3]) else name


# The usual names of columns that are not channels, in order of preference


def _combine(stems: str, endings: tuple[str, ...] = ("",)) -> list[str]:
    return [stem + ending for stem in stems.split() for ending in endings]


_ID = ("", "name", "id", "no", "nr", "num", "number", "code", "idx", "index", "ids", "s")
_CLASS = (*_ID, "label", "class", "type", "encoded", "str", "int", "text", "es")
_MOMENT = ("", "time", "timestamp", "sec", "seconds", "ms")
_ROLES = {
    "label": _combine("label activity class exercise action gesture act", _CLASS)
    + _combine("target gt groundtruth annotation category truelabel ytrue activities"),
    "subject": _combine("subject participant user person volunteer patient subj sub", _ID)
    + _combine("performer actor athlete player wearer individual respondent student worker", _ID)
    + _combine("pid sid uid"),
    "recording": _combine("recording session trial clip video vid sequence take file", _ID)
    + _combine("experiment exp segment series", _ID)
    + _combine("recid runid seqid"),
    "time": _combine(
        "timestamp timestamps time datetime secondselapsed seconds elapsedtime elapsed unixtime "
        "timeofday ts epoch epoc sec secs millis milliseconds ms micros nanos utc date"
    ),
    "frame": _combine("frame", (*_ID, "order", "count"))
    + _combine("sample row", _ID)
    + _combine("index idx timestep unnamed0 indexlevel0 level0"),
    "sensor": _combine("sensor joint landmark keypoint", ("", "id", "name", "type")),
    "note": _combine("note comment remark description", ("", "s"))
    + _combine("rep repetition set packet", _ID)
    + _combine("age gender sex counter packetcounter")
    + _combine("year month day weekday hour minute second millisecond"),
}
_BY_NAME = {name: (role, rank) for role, names in _ROLES.items() for rank, name in enumerate(names)}

# The columns of a file of labelled intervals.
STARTS = _combine("start begin onset from", _MOMENT) + _combine(
    "tstart timestart startframe startsample startindex startidx"
)
ENDS = _combine("end stop offset to finish", _MOMENT) + _combine(
    "tend timeend endframe endsample endindex endidx"
)
DURATIONS = _combine("duration length", ("", "sec", "seconds", "ms"))


@lru_cache(maxsize=4096)
def usual_role(header: str) -> tuple[str, int]:
    """Returns the role that a name usually has ("" if none), and its rank among such names."""
    return _BY_NAME.get(bare(header), ("", 0))


def role_before_merge(header: str) -> str:
    """Returns the role of `label` for `label_x` or `label_y`, which pandas' `merge` produces."""
    role = usual_role(header[:-2])[0] if header.endswith(("_x", "_y")) else ""
    return "" if role in ("sensor", "note") or bare(header[:-2]) == "target" else role


def hints_at_time(header: str) -> bool:
    return bare(header) == "t" or any(part in bare(header) for part in ("time", "elapsed", "epoc"))


def is_packet_counter(header: str) -> bool:
    return bare(header) in ("counter", "samplecounter") or bare(header).startswith("packet")


def hints_at_label(header: str) -> bool:
    hints = ("label", "class", "pred", "predicted", "prediction")
    return any(word.rstrip("0123456789") in hints for word in words(header))


def hints_at_id(header: str) -> bool:
    parts = words(header)
    endings = ("id", "idx", "no", "nr", "num", "number", "code")
    return not has_axis(header) and (parts[-1] in endings or parts[0] == "id")


def are_interval_bounds(headers: Sequence[str]) -> bool:
    """Whether these columns are only the start and the end of intervals."""
    return len(headers) == 2 and bare(headers[0]) in STARTS and bare(headers[1]) in ENDS


# Spellings of classes and people: `Walk` and `walk `, or `P1` and `P01`, are one name


@lru_cache(maxsize=2**14)
def tidy(text: str) -> str:
    """Removes stray spaces and quotes, and the `.0` of a whole number."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\ufeff", "").split())
    text = re.sub(r'^"(.*)"$', r"\1", text)
    if re.fullmatch(r"-?\d\.\d{6,}[eE]\+0\d", text) and float(text).is_integer():
        return str(int(float(text)))  # NumPy's savetxt writes class numbers in this form.
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)


@lru_cache(maxsize=2**14)
def identity(text: str) -> str:
    """Returns a key that is equal for all spellings of one class or person."""
    text = unicodedata.normalize("NFKC", tidy(text)).casefold()
    return re.sub(r"(?<!\d)(?<!\d[.,])0+(?=\d)|(?<=\w)\.$", "", text)


def usual_spellings(counts: Mapping[str, int], place: str) -> dict[str, str]:
    """Maps each name to its most frequent spelling, and warns if that merges any names."""
    groups = defaultdict(list)
    for name in sorted(counts, key=lambda name: -counts[name]):
        groups[identity(name)].append(name)
    merged = [" = ".join(map(repr, group)) for group in groups.values() if len(group) > 1]
    if merged:
        _log.warning("%s: these spellings are read as one name: %s.", place, listing(merged, 5))
    return {name: group[0] for group in groups.values() for name in group}
