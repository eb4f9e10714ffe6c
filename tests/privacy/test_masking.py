import random

import phonenumbers
import pytest
from phonenumbers import PhoneNumberFormat, PhoneNumberType
from stdnum import iban, luhn

from hf_mpc.privacy.masking import mask_secrets
from tests.privacy.probe_sets import find_corruptions, find_survivors, load_probes

RANDOM = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mail ana.lima+x@mail.example.co.uk.", "mail [email]."),
        ("<mailto:josé@example.org>", "<mailto:[email]>"),
        ("+44 20 7946 0958 or +14155550132", "[phone] or [phone]"),
        ("(415) 555-0132, 415-555-0132, 415.555.0132", "[phone], [phone], [phone]"),
        ("try 020 7946 0958 or 06 12 34 56 78.", "try [phone] or [phone]."),
        ("call me on 4155550132", "call me on [phone]"),
        ("phone: 555-0132", "phone: [phone]"),
        (f"use ghp_{RANDOM} or hf_{RANDOM}", "use [token] or [token]"),
        (f"KEY=sk-proj-{RANDOM}", "KEY=[token]"),
        ("xoxb-" + "1234567890-1234567890-" + RANDOM, "[token]"),
        ("AKIA" + "IOSFODNN7EXAMPLE", "[token]"),
        (f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}", "[token]"),
        (f"Authorization: Bearer {RANDOM}", "Authorization: Bearer [token]"),
        (f'{{"api_key": "{RANDOM}"}}', '{"api_key": "[token]"}'),
        (f"/v1?access_token={RANDOM}&x=1", "/v1?access_token=[token]&x=1"),
        ("my password is hunter22", "my password is [token]"),
        ("postgres://app:s3cret@db.example.com/x", "postgres://app:[token]@db.example.com/x"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY----- ok", "[token] ok"),
        ("请发邮件到bob@corp.com谢谢大家的帮助", "请发邮件到[email]谢谢大家的帮助"),
        ("Pwd=Tr0ub4dor3x;Encrypt=true", "Pwd=[token];Encrypt=true"),
        ("**Password:** “!Tr0 ub4”, then log in", "**Password:** “[token]”, then log in"),
        ("-----BEGIN RSA PRIVATE KEY-----\n" + RANDOM + "\nis it valid?", "[token]\nis it valid?"),
        ("call 415-555-0132 24 hours a day", "call [phone] 24 hours a day"),
        ("ping 93.184.216.34 from 10.0.0.2", "ping [ip] from 10.0.0.2"),
        (r"C:\Users\Oda Brandt\Desktop, /home/obr/x", r"C:\Users\someone\Desktop, /home/someone/x"),
        ("4111 1111 1111 1111, DE89 3704 0044 0532 0130 00", "[card], [iban]"),
    ],
)
def test_secret_is_masked(text, expected):
    assert mask_secrets(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "kernel 5.15.0-1034-aws, Chrome 120.0.6099.109, 1:2.34-0ubuntu3+20240101123456",
        "ping 192.168.100.200 port 8080 on 2024-01-15 10:30:00 +0100",
        "git clone git@github.com:a/b.git; npm i react@18.2.0; logo@2x.png",
        "ssh -p 22 deploy@prod.example.com; scp f deploy@prod.example.com:/tmp",
        "systemctl start getty@tty1.service",
        "commit 9fceb02d0ae598e95dc970b74767f19372d61af8, bug 1234567, 4294967296 bytes",
        "the token is invalid, so set token=self.token or password=$PASSWORD",
        "hf_hub_download_timeout and sk-learn-contrib-packages",
        "the call failed on 2024-01-15",
        "UUID=550e8400-e29b-41d4-a716-446655440000 at +37.7749295",
    ],
)
def test_versions_and_commands_are_not_masked(text):
    assert mask_secrets(text) == text


def test_development_probes_pass():
    assert find_survivors(load_probes("development_secrets")) == []
    assert find_corruptions(load_probes("development_harmless")) == []


def format_example_number(region, number_format):
    number = phonenumbers.example_number_for_type(region, PhoneNumberType.MOBILE)
    return phonenumbers.format_number(number or phonenumbers.example_number(region), number_format)


def test_phone_number_of_every_region_is_masked():
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        number = format_example_number(region, PhoneNumberFormat.INTERNATIONAL)
        assert mask_secrets(f"Tel: {number}, thanks") == "Tel: [phone], thanks"


@pytest.mark.parametrize("region", ["BR", "CN", "DE", "FR", "GB", "IN", "JP", "KR", "RU", "US"])
@pytest.mark.parametrize("number_format", [PhoneNumberFormat.NATIONAL, PhoneNumberFormat.E164])
def test_phone_number_is_masked_without_a_cue(region, number_format):
    assert mask_secrets(f"try {format_example_number(region, number_format)}.") == "try [phone]."


def test_checksums_agree_with_stdnum():
    rng = random.Random(0)
    for _ in range(300):
        card = f"4{rng.randrange(10**15):015}"
        assert (mask_secrets(card) == "[card]") == luhn.is_valid(card)
        account = f"NL{rng.randrange(2, 99):02}ABNA{rng.randrange(10**10):010}"
        assert (mask_secrets(account) == "[iban]") == iban.is_valid(account, check_country=False)
        valid_account = f"NL{iban.calc_check_digits(account)}{account[4:]}"
        assert mask_secrets(iban.format(valid_account)) == "[iban]"
