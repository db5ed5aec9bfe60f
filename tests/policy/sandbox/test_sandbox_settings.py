from pathlib import Path

import msgspec
import pytest

from orchestrate.errors import BadSettingError
from orchestrate.policy.sandbox import SandboxSettings, read_sandbox_settings

EVERYTHING = {
    "enabled": True,
    "failIfUnavailable": True,
    "autoAllowBashIfSandboxed": True,
    "allowUnsandboxedCommands": False,
    "excludedCommands": ["docker *"],
    "filesystem": {
        "allowWrite": ["/data/out/**", "build"],
        "allowRead": ["~/.kube"],
        "denyWrite": ["./docs/"],
        "denyRead": ["//etc/app", "**/*.pem"],
    },
    "network": {
        "allowedDomains": ["Example.COM.", "*.bücher.example:443", "::1"],
        "deniedDomains": ["ads.example.com"],
        "strictAllowlist": True,
        "allowUnixSockets": ["/sockets/db"],
        "allowLocalBinding": True,
        "httpProxyPort": 8080,
        "hostPorts": [5432],
    },
    "credentials": {"files": [{"path": "~/.token", "mode": "deny"}], "envVars": [{"name": "TOKEN", "mode": "deny"}]},
}


def read(data):
    return read_sandbox_settings(data, Path("/project[1]"), Path("/users/me"))


def test_every_key_is_read_and_survives_storage():
    settings, warnings = read(EVERYTHING)
    assert warnings == []
    assert settings == SandboxSettings(
        enabled=True,
        fail_if_unavailable=True,
        auto_allow=True,
        excluded_commands=("docker *",),
        allow_write=("/data/out", "/project[1]/build"),
        allow_read=("/users/me/.kube",),
        deny_write=("/project[[]1]/docs",),
        deny_read=("/etc/app", "/project[[]1]/**/*.pem", "/users/me/.token"),
        hidden_variables=("TOKEN",),
        allowed_domains=("example.com", "*.xn--bcher-kva.example:443", "[::1]"),
        denied_domains=("ads.example.com",),
        host_ports=(5432,),
        unix_sockets=("/sockets/db",),
        allow_local_binding=True,
        http_proxy_port=8080,
    )
    assert msgspec.json.decode(msgspec.json.encode(settings), type=SandboxSettings) == settings


def test_an_untrusted_file_keeps_only_what_narrows():
    settings, _ = read(EVERYTHING)
    kept = {"fail_if_unavailable", "deny_write", "deny_read", "hidden_variables", "denied_domains"}
    assert settings.restrictions() == SandboxSettings(**{name: getattr(settings, name) for name in kept})
    assert SandboxSettings(enabled=False, auto_allow=False).restrictions() == SandboxSettings(auto_allow=False)


def test_lists_add_up_and_the_higher_file_wins():
    higher = SandboxSettings(auto_allow=False, host_ports=(1, 2))
    lower = SandboxSettings(enabled=True, auto_allow=True, fail_if_unavailable=True, host_ports=(2, 3))
    assert higher.merged_with(lower) == SandboxSettings(
        enabled=True, auto_allow=False, fail_if_unavailable=True, host_ports=(1, 2, 3)
    )


@pytest.mark.parametrize(
    ("data", "where", "says"),
    [
        (True, (), "must be an object"),
        ({"enabled": "yes"}, ("enabled",), "true or false"),
        ({"network": []}, ("network",), "must be an object"),
        ({"filesystem": {"denyRead": "~/.ssh"}}, ("filesystem", "denyRead"), "must be a list"),
        ({"filesystem": {"denyRead": ["a", " "]}}, ("filesystem", "denyRead", 1), "not blank"),
        ({"filesystem": {"denyRead": ["$HOME/a"]}}, ("filesystem", "denyRead", 0), "not expanded"),
        ({"filesystem": {"deny_reads": []}}, ("filesystem", "deny_reads"), "Did you mean 'denyRead'?"),
        ({"denyRead": []}, ("denyRead",), "'denyRead' under 'filesystem'"),
        ({"network": {"deniedDomains": ["https://a.example"]}}, ("network", "deniedDomains", 0), "no scheme"),
        ({"network": {"deniedDomains": ["a*.example"]}}, ("network", "deniedDomains", 0), "not a host"),
        ({"network": {"hostPorts": [True]}}, ("network", "hostPorts", 0), "a port"),
        ({"credentials": {"envVars": [{"name": "A", "mode": "x"}]}}, ("credentials", "envVars", 0), "an entry"),
    ],
)
def test_a_broken_setting_is_refused_with_its_place(data, where, says):
    with pytest.raises(BadSettingError) as caught:
        read(data)
    assert caught.value.where == where
    assert says in str(caught.value)


@pytest.mark.parametrize(
    "data",
    [
        {"newFeature": 1},
        {"allowUnsandboxedCommands": True},
        {"filesystem": {"disabled": True}},
        {"filesystem": {"allowWrite": ["out-*"]}},
        {"network": {"allowedDomain": ["a.example"]}},
        {"network": {"allowAllUnixSockets": True}},
        {"network": {"strictAllowlist": False}},
    ],
)
def test_what_would_only_widen_is_left_out_with_a_warning(data):
    settings, (warning,) = read(data)
    assert settings == SandboxSettings()
    assert "ignored" in warning


def test_a_masked_credential_is_hidden():
    settings, (warning,) = read({"credentials": {"envVars": [{"name": "TOKEN", "mode": "mask"}]}})
    assert settings.hidden_variables == ("TOKEN",)
    assert "not masked" in warning
