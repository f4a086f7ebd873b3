import pickle
import random

import numpy as np
import pyarrow as pa
import pytest

from corpusppl.schemas.tables import DOCUMENTS, TOKENS
from corpusppl.transforms.profile import Profile
from corpusppl.transforms.profile_merging import NO_PART, RESERVE
from corpusppl.transforms.profile_tables import EXTREMES_KEPT, UNITS_PER_NAT, name_hash
from corpusppl.transforms.totals import sum_documents
from tests.support.generated import scored_rows, scored_tables


def merged(profiles):
    whole = Profile()
    for profile in profiles:
        whole.add(profile)
    return whole


def listed(profile, *, but=""):
    return [column.tolist() for table in profile.tables for name, column in table._asdict().items() if name != but]


@pytest.fixture(scope="module")
def parts():
    rows = scored_rows(900, 0) + scored_rows(300, 0, "de", 2) + [{"lang": "fr", "text": "", "bpb": 0}]
    random.Random(0).shuffle(rows)
    return list(scored_tables(rows, part_size=25))


def test_parts_merge_in_any_order_to_the_profile_of_all_their_rows(parts):
    profiles = [Profile.of(*part, str(number)) for number, part in enumerate(parts)]
    forwards = merged(profiles)
    stored = [Profile.from_bytes(profile.to_bytes()) for profile in reversed(profiles)]
    as_a_tree = merged(pickle.loads(pickle.dumps(merged(stored[start::7]))) for start in range(7))
    documents, tokens = map(pa.concat_tables, zip(*parts, strict=True))
    assert listed(forwards) == listed(as_a_tree)
    assert listed(forwards, but="part") == listed(Profile.of(documents, tokens, ""), but="part")
    for profile in (forwards, as_a_tree):
        for value, sums in sum_documents(documents).groups["lang"].items():
            assert vars(profile.totals.groups["lang"][value]) == pytest.approx(vars(sums), rel=1e-12)
        assert profile.totals.total.documents == 1201


def test_the_tables_agree_with_plain_sums_and_sorting(parts):
    documents, tokens = map(pa.concat_tables, zip(*parts, strict=True))
    tables = merged(Profile.of(*part, str(number)) for number, part in enumerate(parts)).tables
    plain = tokens.group_by("token_id").aggregate([("nll", "count"), ("nll", "mean")]).sort_by("token_id")
    types = tables.token_types
    assert (types.token_id.tolist(), types.occurrences.tolist()) == tuple(plain.to_pydict().values())[:2]
    np.testing.assert_allclose(types.nll / types.occurrences / UNITS_PER_NAT, plain["nll_mean"], atol=0.002)
    held = {name_hash(str(number)): set(part[1]["token_id"].to_pylist()) for number, part in enumerate(parts)}
    assert all(token in held[part] for token, part in zip(types.token_id, types.part, strict=True))
    assert (tables.contexts.context.sum(), tables.histogram.documents.sum()) == (np.sum(tokens["context"]), 1200)

    german = [row for row in documents.to_pylist() if row["groups"] == [("lang", "de")]]
    for sign in (1, -1):
        german.sort(key=lambda row: 2 / row["tokens"] ** 0.5 - sign * np.log(row["bits_per_byte"]))
        kept = tables.extremes.doc_key[(tables.extremes.group == name_hash("de")) & (tables.extremes.sign == sign)]
        assert kept.tolist() == [row["doc_key"] for row in german[:EXTREMES_KEPT]]


def test_parts_that_come_and_go_leave_the_profile_of_those_that_stay():
    rows = scored_rows(2600, 0) + scored_rows(300, 0, "de", 2)
    random.Random(0).shuffle(rows)
    tables = scored_tables([*scored_rows(3, 0, "fr"), *rows], part_size=20)
    profiles = {str(number): Profile.of(*part, str(number)) for number, part in enumerate(tables)}
    names, subtracted = list(profiles), []
    whole = merged(map(profiles.get, names[:60]))
    for night in range(0, 84, 4):  # the first part holds all of one group
        leaving, staying = names[night : night + 4], names[night + 4 : night + 60]
        left = whole.without(merged(map(profiles.get, leaving)), leaving)
        subtracted.append(left is not None)
        whole = merged([left or merged(map(profiles.get, staying)), *map(profiles.get, names[night + 60 : night + 64])])
        plain = merged(map(profiles.get, names[night + 4 : night + 64]))
        assert listed(whole, but="part") == listed(plain, but="part")
        assert whole.totals.groups["lang"].keys() == plain.totals.groups["lang"].keys() == {"de", "en"}
        assert vars(whole.total) == pytest.approx(vars(plain.totals.total), rel=1e-12)
        assert set(whole.tables.token_types.part) <= {NO_PART, *map(name_hash, names[night + 4 :])}
    assert sum(subtracted) > len(subtracted) * 0.8


def test_parts_are_not_subtracted_once_the_best_rows_in_reserve_are_gone(parts):
    profiles = {str(number): Profile.of(*part, str(number)) for number, part in enumerate(parts)}
    whole = merged(profiles.values())
    holders = set(whole._all_rows().extremes.part[: RESERVE * EXTREMES_KEPT])
    leaving = [name for name in profiles if name_hash(name) in holders]
    assert whole.without(merged(map(profiles.get, leaving)), leaving) is None


def test_a_part_that_outweighs_all_others_is_not_subtracted():
    rows = [{"lang": "en", "text": "word " * count, "bpb": 1.1} for count in (10_000, 3)]
    large, small = (Profile.of(*part, str(at)) for at, part in enumerate(scored_tables(rows, part_size=1)))
    assert merged([large, small]).without(large, ["0"]) is None
    assert merged([large, small]).without(small, ["1"]).total.tokens == large.total.tokens


def test_unscored_tokens_count_nowhere(parts):
    documents, tokens = parts[0]
    unscored = tokens.slice(0, 3).set_column(3, "nll", pa.nulls(3, pa.float32()))
    assert listed(Profile.of(documents, pa.concat_tables([unscored, tokens]), "")) == listed(Profile.of(*parts[0], ""))


def test_an_empty_part_adds_nothing():
    empty = Profile.of(DOCUMENTS.empty_table(), TOKENS.empty_table(), "")
    whole = Profile.from_bytes(merged([empty, Profile(), empty]).to_bytes())
    assert (whole.totals, listed(whole)) == (Profile().totals, listed(Profile()))


def test_damage_is_noticed(parts):
    content = Profile.of(*parts[0], "").to_bytes()
    for damaged in (b"", content[:-1], content[:99] + bytes([content[99] ^ 1]) + content[100:]):
        with pytest.raises(ValueError, match="checksum"):
            Profile.from_bytes(damaged)


def test_the_bytes_of_a_profile_follow_what_is_added_to_it(parts):
    first, second = (Profile.of(*part, "") for part in parts[:2])
    whole, counts = Profile(), []
    for added in (Profile(), Profile.from_bytes(first.to_bytes()), Profile(), second):
        whole.add(added)
        counts.append(Profile.from_bytes(whole.to_bytes()).total.documents)
    assert counts == [0, 25, 25, 50]
