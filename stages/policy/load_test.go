package policy

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/runner/sandbox"
)

const oneRule = "allowed_commands: [[uptime]]\n"

func fails(t *testing.T, path, source string, line int, parts ...string) {
	t.Helper()
	_, err := Parse(path, []byte(source), Host{Hidden: []string{"/srv/qalsh"}})
	if err == nil {
		t.Errorf("loaded:\n%.300s", source)
		return
	}
	holds(t, err.Error(), append(parts, fmt.Sprintf("%s: line %d: ", path, line))...)
}

func TestDefaults(t *testing.T) {
	p := load(t, oneRule)
	got := []int64{p.MaxCostCents, p.MaxConcurrent, p.MaxJobs, p.MaxParked, p.MaxRequestsPerS, p.MaxLogBytesPerDay, int64(p.ManualTimeout / time.Second)}
	if want := []int64{100, 8, 16, 64, 200, 1 << 30, 300}; !slices.Equal(got, want) {
		t.Errorf("limits %v, want %v", got, want)
	}
	c := p.Confinement()
	if !p.Enabled || p.Path != defaultPath || c.Sandbox != sandbox.Auto || c.Network != sandbox.Any || !slices.Equal(c.Hidden, []string{"/srv/qalsh", testPath}) {
		t.Errorf("%+v", c)
	}
}

func TestEveryKeyReadsTheSameInEachSpelling(t *testing.T) {
	read := func(name string, respell func(string) string) *Policy {
		data, err := os.ReadFile("testdata/" + name)
		must(t, err)
		p, err := Parse("/etc/qalsh-test/"+name, []byte(respell(string(data))), Host{})
		must(t, err)
		return p
	}
	summary := func(p *Policy) []string {
		v := admitted(t, p, argv("journalctl", "-u", "a.service"))
		c := p.Confinement()
		return []string{
			fmt.Sprint(p.Menu("worker"), p.Menu("intern"), p.Menu("stranger"), p.Notify, p.Redactor.Redact("a token=1")),
			fmt.Sprint(p.ManualTimeout, p.MaxConcurrent, p.MaxJobs, p.MaxParked, p.CostCeiling("worker"), p.CostCeiling("intern"), p.jobRuntime, p.terms.runtime, p.terms.output),
			fmt.Sprint(p.Limits("worker")), fmt.Sprint(p.Limits("intern")),
			fmt.Sprintf("%v %v %v %v %v %v %v %v %v", v.Price, v.Manual, v.MaxOutput, v.Truncate, c.Sandbox, c.Network, c.Read, c.Write, c.Path),
		}
	}
	want := summary(read("full.yaml", strings.Clone))
	if rest := []string{"1m0s 4 2 3 50 5 1h0m0s 20s 1000", "100 5000000", "1 1000",
		"{2 1 5000} true 500 true strict loopback [/var/log] [/srv/uploads] /usr/bin:/bin"}; !slices.Equal(want[1:], rest) {
		t.Errorf("got %q", want[1:])
	}
	holds(t, want[0], "a [REDACTED]", "[notify-send qalsh]", "https://example.com/a", "allowed_callers", "Read a unit's log")
	windows := func(s string) string { return "\uFEFF" + strings.ReplaceAll(s, "\n", "\r\n") }
	tabs := func(s string) string { return strings.ReplaceAll(s, "  ", "\t") }
	for i, p := range []*Policy{read("full.yaml", windows), read("full.json", strings.Clone), read("full.json", windows), read("full.json", tabs)} {
		if got := summary(p); !slices.Equal(got, want) {
			t.Errorf("spelling %d:\n got %q\nwant %q", i, got, want)
		}
	}
}

func TestWordsStayAsTyped(t *testing.T) {
	words := []string{"echo", "true", "no", "010", "1.10", "-n", "null", "~", "0x1F", "1_000", "1e3", ".inf", "2001-01-01", "12:30", "test:unit", "a:b:c", "-v:/x", "http://h:80/a", "+1", "a#b", "--x=y", "True", "0o7", "<<"}
	for _, source := range []string{
		"allowed_commands:\n  - {exact: true, argv: [" + strings.Join(words, ", ") + "]}",
		"allowed_commands:\n  - exact: true\n    argv:\n    - " + strings.Join(words, "\n    - "),
	} {
		if got := load(t, source).rules.all[0].forms[0].words; !slices.Equal(got, words) {
			t.Errorf("got %q", got)
		}
	}
	p, err := Parse("p.json", []byte(`{"allowed_commands": [["echo", true, 1.10, "\ud83d\ude00\/"]]}`), Host{})
	must(t, err)
	admitted(t, p, argv("echo", "true", "1.10", "😀/"))
}

func TestFaultsNameTheirLine(t *testing.T) {
	for _, c := range []struct {
		source string // follows a first line that holds a rule
		line   int
		part   string
	}{
		{"alow_commands: [x]", 2, "did you mean `allow_commands`"},
		{"\n# note\ndeny: [x]", 4, "`deny_commands`"},
		{"files:\n  reed: [/a]", 3, "`read`"},
		{"callers:\n  a:\n    tols: []", 4, "`tools`"},
		{"callers: {a: {tools: [ssh_read]}}", 2, "`ssh_read_file`"},
		{"callers: {a: {max_cost_cents: 101}}", 2, "only narrow"},
		{"callers: {a b: {}}", 2, "not a valid agent name"},
		{"allow_commands:\n- {patern: x}", 3, "`pattern`"},
		{"notify: [{comand: [x]}]", 2, "`command`"},
		{"notify: [ftp://host/x]", 2, "http"},
		{"notify: [{command: [x], webhook: 'http://a'}]", 2, "one of"},
		{"shell: off\nshell: login", 3, "already set on line 2"},
		{"files: {read: [/a], 'read': [/b]}", 2, "already set"},
		{"shell: bash", 2, "one of checked, login, off"},
		{"enabled: maybe", 2, "true or false"},
		{"enabled:\nshell: off", 2, "no value"},
		{"run_as:", 2, "no value"},
		{"run_as: no-such-user-here", 2, "no-such-user-here"},
		{"cost_cents: -1", 2, "from 0 to"},
		{"cost_cents: 0.5", 2, "whole number"},
		{"cost_cents: 010", 2, "plain digits"},
		{"cost_cents: '5'", 2, "quoted"},
		{"max_jobs: 99999999999999999999", 2, "to 10000"},
		{"max_output_bytes: 64k", 2, "`64k`"},
		{"max_runtime_s: 0", 2, "above 0"},
		{"max_runtime_s: 30s", 2, "no unit"},
		{"max_runtime_s: .nan", 2, "seconds"},
		{"deny_commands: rm *", 2, "a list"},
		{"deny_commands: [[rm, -rf]]", 2, "a pattern"},
		{"deny_commands:\n- \n- x", 3, "no value"},
		{"deny_commands:\n- *shutdown*", 3, "needs quotes"},
		{"allow_commands:\n- *\n- ls", 3, "needs quotes"},
		{"allow_commands: [*]", 2, "needs quotes"},
		{"allow_commands: [\"&& ls\"]", 2, "operator"},
		{"allow_commands: ['ls \\*']", 2, "wildcard"},
		{"deny_commands: [“rm *”]", 2, "curly quotes"},
		{"deny_commands:\n- rm –rf *", 3, "hyphen"},
		{"deny_commands:\n- rm\t-rf *", 3, "tab"},
		{"deny_commands:\n  - rm *\n   - reboot", 4, "line up the dashes"},
		{"redact:\n- |\n  a\n\n  b\n- \"c\n  d\"\n- e\n  f\n# g\nshel: off", 12, "`shell`"},
		{"deny_commands: ['rm\u00a0-rf *']", 2, "looks like a space"},
		{"notify: [[mail, –s]]", 2, "hyphen"},
		{"files:\n\tread: [/a]", 3, "tabs"},
		{"deny_commands:\n- !reboot now", 3, "tag"},
		{"deny_commands: [\"a\\qb\"]", 2, "single quotes"},
		{"deny_commands: [\"rm *]\nshell: off", 2, "not valid YAML"},
		{"---\ndeny_commands: [x]", 3, "second YAML document"},
		{"...\ndeny_commands: [x]", 3, "second YAML document"},
		{"# caf\xe9", 2, "UTF-8"},
		{"redact: ['a(']", 2, "redact"},
		{"workdir: srv", 2, "full path"},
		{"workdir: /srv/qalsh/x", 2, "own files"},
		{"path: /bin::/usr/bin", 2, "full path"},
		{"files: {read: [/var/log/*]}", 2, "not a pattern"},
		{"network: none", 2, "sandbox: strict"},
		{"allow_env: [TZ=UTC]", 2, "name"},
		{"anchors:\n- {witness: 'https://w', key: k}", 3, "NAME+HASH+BASE64"},
		{"redact: " + strings.Repeat("[", 100_000), 2, "nested"},
		{"redact:\n" + strings.Repeat("- ", 50_000) + "x", 3, "nested"},
	} {
		fails(t, "p.yaml", oneRule+c.source, c.line, c.part)
	}
	for rule, part := range map[string]string{
		"git status":                            "[git, status]",
		"[]":                                    "first word",
		"[echo, [a]]":                           "a list",
		"{exact: true}":                         "needs argv",
		"{argv: [a], exakt: true}":              "`exact`",
		"{argv: [a], exact: true, flags: []}":   "remove exact",
		"{argv: [a], callers: []}":              "everyone or no one",
		"{argv: [a], flags: {n: null}}":         "not an option",
		"{argv: [a], flags: {-n: true}}":        "write null",
		"{argv: [a], operands: [{pth: read}]}":  "`path`",
		"{argv: [a], operands: [{path: exec}]}": "read, write",
	} {
		fails(t, "p.yaml", "allowed_commands:\n  - [uptime]\n  - "+rule, 3, part)
	}
	fails(t, "p.json", "{\n\"shell\": \"off\",\n\"shell\": \"login\"}", 3, "already set on line 2")
	fails(t, "p.json", "{\n\"shell\": \"off\",\n}", 3, "not valid JSON")
	fails(t, "p.json", "{\n\n\"alow_commands\": []}", 3, "`allow_commands`")
	fails(t, "p.json", "{\n“shell”: 1}", 2, "curly")
	fails(t, "p.json", "{}\n{}", 2, "not valid JSON")
	fails(t, "p.json", "{\"allowed_commands\": [[\"a\",\nnull]]}", 2, "no value")
	fails(t, "p.json", "", 1, "not valid JSON")
	fails(t, "p.yaml", "- a", 1, "a list")
}

func TestAliases(t *testing.T) {
	p := load(t, "%YAML 1.2\n---\nallowed_commands:\n- {argv: [a], flags: &f [-x]}\n- {argv: [b], flags: *f}\n...\n")
	try(t, p, "+ b -x\n- b -y")

	bomb := "a0: &a0 [x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 9; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 30))
	}
	fails(t, "p.yaml", bomb, 1, "aliases")
	fails(t, "p.yaml", "a: &a [*a]", 1, "not an anchor")
}

func TestAPolicyMustAdmitSomething(t *testing.T) {
	fails(t, "p.yaml", "", 1, "admits nothing", "allow_commands")
	fails(t, "p.yaml", "# only\n\ndeny_commands: [reboot]", 3, "admits nothing", "allow_commands")
	load(t, "files: {read: [/var/log]}")
	load(t, "allowed_commands:\n- argv: [id]\n  description: Who am I — “really”")
	refused(t, load(t, "enabled: false"), argv("uptime"), events.CodeDisabled)
}

func TestNotifyForms(t *testing.T) {
	got := load(t, oneRule+"notify: [[a, 1], {command: [b]}, 'http://127.0.0.1/c', {webhook: 'https://h/d'}]").Notify
	want := []Notify{{Command: []string{"a", "1"}}, {Command: []string{"b"}}, {Webhook: "http://127.0.0.1/c"}, {Webhook: "https://h/d"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

// Whatever is cut from a file or typed over it, loading ends in a policy or an error with a line.
func TestDamagedFilesNeverPanic(t *testing.T) {
	for _, name := range []string{"testdata/full.yaml", "testdata/full.json"} {
		data, err := os.ReadFile(name)
		must(t, err)
		const marks = "[]{}:,*&!|>'\"#-?%\n\t \\~"
		for i := 0; i < len(data); i += 3 {
			for _, damaged := range [][]byte{data[:i], slices.Concat(data[:i], []byte{marks[i%len(marks)]}, data[i+1:])} {
				if _, err := Parse(name, damaged, Host{}); err != nil {
					holds(t, err.Error(), name+": line ")
				}
			}
		}
	}
}
