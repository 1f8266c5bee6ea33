"""Reading the location of an outside key. None of these tests needs a device."""

import pytest

import moorlog
from moorlog.signers.pkcs11_uri import Pkcs11Uri
from moorlog.signers.vault_uri import VaultUri

SECRET = "must-not-show"


@pytest.mark.parametrize(
    "location",
    [
        f"pkcs11:token=t?pin-value={SECRET}",
        f"pkcs11:object=k;pin-value={SECRET}",
        f"pkcs11:object=k&pin-value={SECRET}",
        f"pkcs11:object=k?module-path=/m;pin-value={SECRET}",
        f"pkcs11:object=k?pin-value={SECRET}%zz",
        f"pkcs11:object=k?pin-value={SECRET}&pin-source=file",
        f"pkcs11:object=k;object=j?pin-value={SECRET}",
        f"pkcs11:object=k;type=public?pin-value={SECRET}",
        f"pkcs1:object=k?pin-value={SECRET}",
        f"vault:transit/key?token={SECRET}",
        f"vault://{SECRET}@host/transit/key",
        f"vault:transit/../{SECRET}",
        "vault:transit/key?version=0",
    ],
)
def test_a_malformed_location_is_refused_without_being_repeated(location):
    with pytest.raises(moorlog.InputError) as raised:
        moorlog.open_key(location)
    assert SECRET not in str(raised.value)


def test_a_location_is_written_as_it_is_read_but_for_its_pin():
    uri = Pkcs11Uri.parse(f"pkcs11:token=My%20token;id=%00%ff?module-path=/lib/m.so&pin-value={SECRET}")
    assert uri.pin == SECRET and SECRET not in f"{uri} {uri!r}"
    assert Pkcs11Uri.parse(str(uri)).attributes == uri.attributes
    transit_key = VaultUri.parse("vault:team/transit/key?version=3&token-file=/run/a%20token")
    assert VaultUri.parse(str(transit_key)) == VaultUri("team/transit", "key", 3, "/run/a token")


@pytest.mark.parametrize("words", [["runs", "--log", "log", "--key"], ["serve", "log"], []])
def test_a_pin_on_a_command_line_is_refused(words, command):
    printed = command(*words, f"pkcs11:object=k?pin-value={SECRET}", code=2).stderr
    assert "pin-source" in printed and SECRET not in printed


def test_vault_has_no_default_address():
    with pytest.raises(moorlog.Unavailable, match="set VAULT_ADDR"):
        moorlog.open_key("vault:transit/key")


def test_the_logs_key_is_not_taken_from_a_file_that_the_server_would_lack(command, log_dir, tmp_path):
    arguments = ["--origin", "example.com/log", "--log-key", log_dir / "keys/log.key"]
    assert "token or in Vault" in command("init", tmp_path / "new", *arguments, code=2).stderr


@pytest.mark.parametrize("rest", ["kms:key", "vault:transit/key\nmore", "vault:transit/key?new=1", "pkcs11:id=k;new=1"])
def test_a_key_reference_from_a_later_release_is_refused(rest, writer, tmp_path):
    (tmp_path / "key").write_text(f"OUTSIDE+KEY+{writer.key}\n{rest}\n")
    with pytest.raises(moorlog.InputError, match="later release"):
        moorlog.open_key(tmp_path / "key")
