"""Which of the user's variables a sandboxed command gets: the ordinary ones, and those that the user names."""

import re
from collections.abc import Iterable, Mapping
from fnmatch import translate

from orchestrate.policy.sandbox.redaction import holds_secret, without_logins
from orchestrate.policy.sandbox.settings import SandboxSettings

_OF_SHELLS = """
    PATH HOME USER LOGNAME SHELL SHLVL PWD OLDPWD _ HOSTNAME TMPDIR TMP TEMP TZ TZDIR MANPATH INFOPATH EDITOR VISUAL
    PAGER LESS TERM TERMINFO TERMINFO_DIRS COLORTERM COLUMNS LINES NO_COLOR FORCE_COLOR CLICOLOR CLICOLOR_FORCE CI
    LANG LANGUAGE LC_* LOCPATH LOCALE_ARCHIVE GCONV_PATH XDG_*_HOME XDG_*_DIRS SOURCE_DATE_EPOCH ORCHESTRATE_SLOT
    HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE
    GIT_EDITOR GIT_PAGER GIT_TERMINAL_PROMPT GIT_EXEC_PATH GIT_SSL_CAINFO GIT_CONFIG_GLOBAL GIT_CONFIG_SYSTEM
    GIT_CONFIG_NOSYSTEM GIT_AUTHOR_NAME GIT_AUTHOR_EMAIL GIT_COMMITTER_NAME GIT_COMMITTER_EMAIL
"""
_OF_TOOLCHAINS = """
    CC CXX CPP FC AR AS LD NM RANLIB STRIP CFLAGS CXXFLAGS CPPFLAGS FFLAGS LDFLAGS ARCHFLAGS MAKEFLAGS CPATH
    C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH LD_LIBRARY_PATH DYLD_LIBRARY_PATH DYLD_FALLBACK_LIBRARY_PATH
    PKG_CONFIG* CMAKE_* CCACHE_* VCPKG_ROOT OPENSSL_DIR LIBCLANG_PATH SDKROOT DEVELOPER_DIR MACOSX_DEPLOYMENT_TARGET
    CUDA_HOME CUDA_PATH CUDA_VISIBLE_DEVICES *_NUM_THREADS
    PYTHON PYTHON[A-Z]* VIRTUAL_ENV VIRTUAL_ENV_PROMPT PYENV_* PIP_* PIPX_* PIPENV_* UV_* POETRY_* PDM_* CONDA_* MAMBA_*
    PYTEST_ADDOPTS PYTEST_PLUGINS PYTEST_DISABLE_PLUGIN_AUTOLOAD MPLBACKEND QT_QPA_PLATFORM
    NODE_ENV NODE_PATH NODE_OPTIONS NODE_EXTRA_CA_CERTS NODE_NO_WARNINGS NVM_* FNM_* VOLTA_HOME NODENV_* NPM_CONFIG_*
    PNPM_* YARN_* COREPACK_* BUN_INSTALL* DENO_DIR DENO_INSTALL PLAYWRIGHT_BROWSERS_PATH CHROME_BIN PUPPETEER_*
    CARGO_* RUSTUP_* RUSTC RUSTC_WRAPPER RUSTFLAGS RUSTDOCFLAGS RUST_BACKTRACE RUST_LOG RUST_MIN_STACK RUST_TEST_*
    GOROOT GOPATH GOBIN GOCACHE GOMODCACHE GOFLAGS GOPROXY GOPRIVATE GONOPROXY GOSUMDB GONOSUMDB GOINSECURE GOTOOLCHAIN
    GOOS GOARCH GOENV GOENV_* GOWORK GOEXPERIMENT GODEBUG GOMAXPROCS GO111MODULE CGO_*
    JAVA_HOME JDK_HOME JAVA_OPTS JAVA_TOOL_OPTIONS CLASSPATH M2_HOME MAVEN_HOME MAVEN_OPTS GRADLE_HOME GRADLE_OPTS
    GRADLE_USER_HOME SBT_OPTS SDKMAN_* ANDROID_HOME ANDROID_SDK_ROOT ANDROID_NDK_HOME
    GEM_HOME GEM_PATH RUBYOPT RUBYLIB RBENV_* BUNDLE_PATH BUNDLE_GEMFILE BUNDLE_WITHOUT BUNDLE_APP_CONFIG PERL5LIB
    DOTNET_ROOT DOTNET_CLI_* NUGET_PACKAGES COMPOSER_HOME MIX_ENV MIX_HOME R_HOME R_LIBS* PUB_CACHE FLUTTER_ROOT
    OPAM_SWITCH_PREFIX CAML_LD_LIBRARY_PATH ASDF_* MISE_* HOMEBREW_PREFIX HOMEBREW_CELLAR HOMEBREW_REPOSITORY
    IN_NIX_SHELL NIX_PATH NIX_PROFILES NIX_SSL_CERT_FILE NIX_CC* NIX_BINTOOLS* NIX_CFLAGS_* NIX_LDFLAGS* NIX_LD*
"""
_ORDINARY = re.compile("|".join(map(translate, (_OF_SHELLS + _OF_TOOLCHAINS).split())), re.IGNORECASE)
_LEADING_TO_SOCKETS = ("SSH_AUTH_SOCK", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "DOCKER_HOST")


def passed(environment: Mapping[str, str], settings: SandboxSettings) -> dict[str, str]:
    """A tool's own variables can hold its credentials: such a one is left out, and an address loses its login."""
    named = (*settings.passed_variables, *(_LEADING_TO_SOCKETS if settings.unix_sockets else ()))
    ordinary = {name: without_logins(value) for name, value in environment.items() if _ORDINARY.match(name)}
    variables = {name: value for name, value in ordinary.items() if not holds_secret(f"{name}={value}")}
    variables |= {name: value for name, value in environment.items() if _is_named(name, named)}
    return {name: value for name, value in variables.items() if name not in settings.hidden_variables}


def withheld(environment: Mapping[str, str], settings: SandboxSettings) -> list[str]:
    """The names that `--pass-env` would make a difference to."""
    given = passed(environment, settings)
    names = (name for name, value in environment.items() if given.get(name) != value)
    return sorted(name for name in names if name not in settings.hidden_variables)


def _is_named(name: str, patterns: Iterable[str]) -> bool:
    return any(name.startswith(each[:-1]) if each.endswith("*") else name == each for each in patterns)
