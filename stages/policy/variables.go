package policy

import (
	"slices"
	"strings"
	"sync"

	"qalsh/events"
	"qalsh/events/document"
	"qalsh/events/text"
)

// harmlessVariables change how a program prints, and nothing about what it does.
const harmlessVariables = "TZ LANG LC_* NO_COLOR FORCE_COLOR CLICOLOR COLUMNS LINES CI DEBIAN_FRONTEND"

// powerfulVariables make programs load code, start other programs or read their arguments differently.
var powerfulVariables = sync.OnceValue(func() []text.Pattern {
	return compilePatterns(strings.Fields(`
		*PATH LD_* ENV BASH* SHELL SHELLOPTS IFS PS0 PS4 PROMPT_COMMAND GLOBIGNORE ZDOTDIR HOME XDG_* TMPDIR
		POSIXLY_CORRECT _POSIX2_VERSION GLIBC_TUNABLES MALLOC_* HOSTALIASES RES_OPTIONS LOCALDOMAIN TZDIR TERMINFO* TERMCAP
		*PAGER *EDITOR VISUAL BROWSER *ASKPASS LESS* MANOPT *_OPTIONS *_OPTS GZIP ZIPOPT UNZIP *_RSH *_SSH *_COMMAND
		PYTHON* PERL* RUBY* GEM_* BUNDLE_* NODE_EXTRA_CA_CERTS NPM_CONFIG_* npm_config_* PIP_* PHPRC PHP_INI_* LUA_* JAVA_HOME
		GOFLAGS GOROOT GOENV GOPROXY GOTOOLCHAIN CGO_* CC CXX CFLAGS LDFLAGS MAKE* MFLAGS RUSTC* RUSTFLAGS CARGO_*
		GIT_CONFIG* GIT_DIR GIT_COMMON_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_* GIT_ALTERNATE_* GIT_TEMPLATE_DIR
		GIT_EXTERNAL_DIFF GIT_ALLOW_PROTOCOL GIT_TRACE* GIT_SSL_* SSH_* SUDO_* SYSTEMD_* DBUS_* DOCKER_* KUBECONFIG
		OPENSSL_* SSL_CERT_* CURL_* WGETRC APT_CONFIG *_PROXY *_proxy`))
})

func compilePatterns(sources []string) []text.Pattern {
	patterns := make([]text.Pattern, len(sources))
	for i, source := range sources {
		patterns[i] = text.CompilePattern(source)
	}
	return patterns
}

func matchesAny(patterns []text.Pattern, s string) bool {
	return slices.ContainsFunc(patterns, func(p text.Pattern) bool { return p.Match(s) })
}

// variables is allow_env.
type variables struct {
	given    bool
	names    []string
	patterns []text.Pattern
}

func loadVariables(list *document.Node) variables {
	v := variables{given: list != nil}
	if !v.given {
		v.names = strings.Fields(harmlessVariables)
	}
	foreign := func(r rune) bool {
		return r != '*' && r != '_' && (r < '0' || r > '9') && (r < 'A' || r > 'Z') && (r < 'a' || r > 'z')
	}
	for _, item := range list.Items() {
		name := item.Text("")
		if strings.ContainsFunc(name, foreign) {
			item.Want(`a variable's name, or a pattern such as "APP_*"`)
		}
		v.names = append(v.names, name)
	}
	v.patterns = compilePatterns(v.names)
	return v
}

// setsAnyVariable reports whether a caller's variables go unchecked.
func (p *Policy) setsAnyVariable(caller string) bool {
	return !p.variables.given && p.admitsEverything(caller)
}

func (p *Policy) admitsVariable(caller, name string) bool {
	return p.setsAnyVariable(caller) || slices.Contains(p.variables.names, name) ||
		matchesAny(p.variables.patterns, name) && !matchesAny(powerfulVariables(), name)
}

// KeepEnv returns those of a chat's NAME=value pairs that the caller may still
// set, so that what it exported under a looser policy does not outlive the edit.
func (p *Policy) KeepEnv(caller string, env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return !p.admitsVariable(caller, name)
	})
}

func (j *judging) refuseVariable(verb, name string) *events.Refusal {
	v := &j.policy.variables
	allowed := "the policy lets a line set no variable"
	if len(v.names) > 0 {
		allowed = "a line may set " + listSome(v.names)
	}
	if matchesAny(v.patterns, name) {
		allowed += ", and no wildcard covers a variable that changes what programs do"
	}
	return refuse(events.CodeVariable, "%s %s is not allowed: %s", verb, showWritten(name), allowed)
}
