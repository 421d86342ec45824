"""The normalization rule for user and item ids, shared by files, the command line and Python.

An id is text. Two artifacts of exporting are removed: whitespace around an id that has none inside
(`'u49 '`), and the float notation of an integer (`266079.0`, `1.011E+03`). An id with inner
whitespace is free text, such as a title, and is kept as written.
"""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pygmbr.data.vocabulary import Vocabulary

# Exactly three zeros may be a thousands group: `1.000` is not `1`.
_FLOAT_PATTERN = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,](?:00?|0{4,})")
_EXPONENT_PATTERN = re.compile(r"[1-9](?:[.,][0-9]+)?[eE]\+([0-9]{1,2})")
# R writes round integers such as 1200000 as 1.2e+06, in every file of a data set alike.
_ROUND_INTEGER_PATTERN = r"^[1-9](\.\d{1,3})?e\+(0[5-9]|1[0-4])$"
# What remains of an id that a spreadsheet rounded, in RE2 syntax.
_ROUNDED_PATTERN = r"^[1-9][.,](\d+E|\d{4,}e)\+\d\d?$"
# A superset of the ids that `normalize_id` changes, in RE2 syntax.
_CANDIDATE_PATTERN = r"^[\s\pZ]|[\s\pZ]$|[.,]0+$|[eE]\+\d+$|^[０-９]"

_alias_cache: WeakKeyDictionary[Vocabulary, dict[str, str]] = WeakKeyDictionary()


def normalize_id(text: str) -> str:
    """Return the canonical form of an id: `'u49 '` gives `'u49'`, `'17.0'` gives `'17'`."""
    if len(words := text.split()) != 1:
        return text
    if re.fullmatch("[０-９]+", words[0]):  # Full-width digits
        return unicodedata.normalize("NFKC", words[0])
    if match := _EXPONENT_PATTERN.fullmatch(words[0]):
        number = Decimal(words[0].replace(",", "."))
        has_all_digits = len(number.as_tuple().digits) > int(match[1])
        if has_all_digits and number == int(number) and number < 2**53:
            return str(int(number))
    match = _FLOAT_PATTERN.fullmatch(words[0])
    return match[1] if match else words[0]


def find_rounded_ids(vocabulary: Vocabulary) -> NDArray[np.bool_]:
    """Return a mask of the normalized ids that have lost digits, such as `1.23457E+11`."""
    is_rounded = pc.match_substring_regex(vocabulary.ids, _ROUNDED_PATTERN)
    return is_rounded.to_numpy(zero_copy_only=False)


def normalize_ids(ids: pa.Array) -> pa.Array:
    """Apply `normalize_id` to a string array without nulls; return `ids` itself if none changes."""
    is_candidate = pc.match_substring_regex(ids, _CANDIDATE_PATTERN)
    candidates = ids.filter(is_candidate).to_pylist()
    normalized = [normalize_id(text) for text in candidates]
    if normalized == candidates:
        return ids
    return pc.replace_with_mask(ids, is_candidate, pa.array(normalized, ids.type))


def resolve_ids(ids: Iterable[str], vocabulary: Vocabulary) -> list[str]:
    """Return each id as `vocabulary` spells it, or normalized if the vocabulary lacks it.

    Use it on ids from the command line, Python or an id list before looking them up. An exact
    match wins. Otherwise ids match if they are equal after trimming and normalization, which
    covers vocabularies saved with ids such as `1003.0`. The result may contain duplicates.
    """
    resolved = list(ids)
    if not (missing := (vocabulary.lookup_indices(resolved) < 0).nonzero()[0].tolist()):
        return resolved
    keys = [_get_match_key(resolved[index]) for index in missing]
    for index, key, key_index in zip(missing, keys, vocabulary.lookup_indices(keys), strict=True):
        if key_index < 0:
            key = _get_aliases(vocabulary).get(key, normalize_id(resolved[index]))
        resolved[index] = key
    return resolved


def find_known_ids(ids: Iterable[str], vocabulary: Vocabulary) -> NDArray[np.bool_]:
    """Return a mask of the ids that `resolve_ids` finds in `vocabulary`."""
    return vocabulary.lookup_indices(resolve_ids(ids, vocabulary)) >= 0


def count_known_ids(ids: Iterable[str], vocabulary: Vocabulary) -> int:
    return int(find_known_ids(ids, vocabulary).sum())


def normalize_vocabulary(
    vocabulary: Vocabulary, indices: NDArray[np.int32]
) -> tuple[Vocabulary, NDArray[np.int32]]:
    """Apply `normalize_id` to an encoded column, merging the ids that become equal."""
    normalized = normalize_ids(vocabulary.ids)
    is_round = pc.match_substring_regex(normalized, _ROUND_INTEGER_PATTERN)
    if texts := normalized.filter(is_round):  # `1e+05` becomes `100000` if that occurs too.
        digits = pa.array([_get_match_key(text) for text in texts.to_pylist()], texts.type)
        replacements = pc.if_else(pc.is_in(digits, normalized), digits, texts)
        normalized = pc.replace_with_mask(normalized, is_round, replacements)
    if normalized is vocabulary.ids or normalized.equals(vocabulary.ids):
        return vocabulary, indices
    merged, remap = Vocabulary.encode(normalized)
    return merged, remap[indices]


def resolve_vocabulary(
    vocabulary: Vocabulary, indices: NDArray[np.int32], reference: Vocabulary
) -> tuple[Vocabulary, NDArray[np.int32]]:
    """Apply `resolve_ids` to an encoded column, merging the ids that become equal."""
    ids = vocabulary.ids.to_pylist()
    if (resolved := resolve_ids(ids, reference)) == ids:
        return vocabulary, indices
    merged, remap = Vocabulary.encode(pa.array(resolved, pa.large_string()))
    return merged, remap[indices]


def _get_match_key(text: str) -> str:
    """Return the form under which two spellings of an id match."""
    key = normalize_id(text.strip())
    return str(int(Decimal(key))) if re.match(_ROUND_INTEGER_PATTERN, key) else key


def _get_aliases(vocabulary: Vocabulary) -> dict[str, str]:
    """Map the match key of each non-canonical id to the id."""
    if vocabulary not in _alias_cache:
        ids = vocabulary.ids.filter(pc.match_substring_regex(vocabulary.ids, _CANDIDATE_PATTERN))
        _alias_cache[vocabulary] = {_get_match_key(text): text for text in ids.to_pylist()}
    return _alias_cache[vocabulary]
