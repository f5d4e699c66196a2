"""Personal data and credentials are found by shape and checksum, and look-alikes are not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from noslip.core.pii import find_personal, find_secrets, mask_personal

NOISE = "a8Kq2LmZ7xW4vB9nR3tY6uC1dE5fG0hJ"  # keys are put together here, for secret scanners' sake


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("email", "josé.li+x@mail.example.co.uk"),
        ("card", "4111111111111111"),
        ("card", "5555-5555-5555-4444"),
        ("card", "4111\u00a01111\u00a01111\u00a01111"),
        ("card", "3782 822463 10005"),
        ("iban", "DE89 3704 0044 0532 0130 00"),
        ("iban", "GB82WEST12345698765432"),
        ("ssn", "078-05-1120"),
        ("phone", "(415) 555-0132"),
        ("phone", "1-415-555-0132"),
        ("phone", "+44 20 7946 0958"),
        ("phone", "020 7946 0958"),
        ("ip", "93.184.216.34"),
        ("ip", "2606:2800:220:1::248"),
    ],
)
@pytest.mark.parametrize("around", ["{}", "It is {}.", '{{"a":"{}"}}', "({}), thanks"])
def test_personal_data_is_found_whole(kind, text, around):
    assert find_personal(around.format(text)) == [(kind, text)]


@pytest.mark.parametrize("around", ["2024 {}", "{} 123", "{} 12/27", "卡号{}。", "card{}"])
def test_a_card_is_found_beside_other_numbers_and_letters(around):
    card = "4111 1111 1111 1111"
    assert find_personal(around.format(card)) == [("card", card)]


@pytest.mark.parametrize(
    "text",
    [
        "order 4111111111111112",
        "0.4111111111111111",
        "9f3a4111111111111111c2",
        "at 1716200000000 on 2024-05-20 06:00:00 +0200",
        "01 02 2024, 100 200 300",
        "logo@2x.png by @someone",
        "version 1.2.3.4 on 127.0.0.1 or 10.0.0.7",
        "ISBN 978-3-16-148410-0, $1,234,567.89",
        "550e8400-e29b-41d4-a716-446655440000",
        "DE00 3704",
    ],
)
def test_look_alikes_are_left_alone(text):
    assert mask_personal(text) == text


@pytest.mark.parametrize(
    ("around", "secret"),
    [
        ("key={}", "sk-" + "proj-" + NOISE),
        ('"a\\n{}"', "ghp" + "_" + NOISE),
        ("{}", "AKIA" + NOISE[:16].upper()),
        ("Authorization: Bearer {}", NOISE),
        ("{}", f"eyJ{NOISE}.eyJ{NOISE}.{NOISE}"),
        ("postgres://app:{}@db/x", "hunter22"),
        ("{} and so", f"-----BEGIN {'PRIVATE'} KEY-----\n{NOISE * 3}\n-----END PRIVATE KEY-----"),
    ],
)
def test_credentials_are_found_whole(around, secret):
    assert [found.text for found in find_secrets(around.format(secret))] == [secret]


def test_placeholders_are_not_credentials():
    text = f"sk-your-api-key-goes-right-here ghp_{'x' * 36} db://me:password@h risk-{NOISE}"
    assert find_secrets(text) == []


def test_masking_keeps_the_shape_and_tells_people_apart():
    value = {"a@x.org": ["b@x.org wrote to a@x.org", 4111111111111111, 7, None], "b@x.org": 1.5}
    assert mask_personal(value) == {
        "[email]": ["[email 2] wrote to [email]", "[card]", 7, None],
        "[email 2]": 1.5,
    }


@given(st.text(), st.text())
def test_a_card_never_survives_masking(before, after):
    assert "5555555555554444" not in mask_personal(f"{before} 5555555555554444 {after}")
