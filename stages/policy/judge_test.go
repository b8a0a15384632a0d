package policy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/text"
)

func TestScan(t *testing.T) {
	p := load(t, "sandbox: off\nallow_commands: ['*']\nfiles: {write: [/srv]}")
	for _, c := range ";|&`$()\n\t\x00\x1b\x7f\u0085" {
		if r := refused(t, p, argv("echo", "a"+string(c)), events.CodeMetacharacter); r.Stage != events.StageScan || !text.IsSanitised(r.Message) {
			t.Error(r)
		}
	}
	admitted(t, p, argv("echo", "a b", "*", ">", "", "é\xff"))
	read := &events.FileOp{Verb: events.FileRead, Path: "/srv/a"}
	for _, a := range []events.Action{
		{}, sh(" \n"), sh("a\x00"), argv(""), {Argv: []string{"a"}, Line: "a"}, {Line: " ", File: read}, {Line: "a", Timeout: -1},
		{Line: "a", Chat: "../x"}, {Line: "a", Resume: true}, {File: read, Async: true}, {File: &events.FileOp{Verb: "chmod", Path: "/a"}},
	} {
		refused(t, p, a, events.CodeMalformed)
	}
	for _, a := range []events.Action{
		argv(slices.Repeat([]string{"a"}, events.MaxArgs+1)...), argv("a", strings.Repeat("b", events.MaxCommandBytes)),
		sh(strings.Repeat("a", events.MaxCommandBytes+1)), sh(strings.Repeat("a ", events.MaxArgs+1)), {Line: "a", Stdin: make([]byte, events.MaxStdinBytes+1)},
		{File: &events.FileOp{Verb: events.FileWrite, Path: "/srv/a", Content: strings.Repeat("a", events.MaxContentBytes+1)}},
	} {
		refused(t, p, a, events.CodeTooLarge)
	}
	refused(t, p, sh("echo $(id)"), events.CodeSyntax)
	refused(t, p, sh("# note"), events.CodeSyntax)
}

func TestFileOperations(t *testing.T) {
	p := load(t, "workdir: /srv\nfiles: {read: [/var/log, /etc], write: [/srv]}\ncost_cents: 2")
	op := func(verb events.FileVerb, path string) events.Action {
		return events.Action{File: &events.FileOp{Verb: verb, Path: path}}
	}
	v := admitted(t, p, op(events.FileRead, "/var/log/a"))
	if v.Price != (events.Price{Flat: 2, Limit: 30_000}) || v.MaxOutput != 256<<10 || v.Rules[0] != "line 2: files.read" {
		t.Errorf("%+v", v)
	}
	if v := admitted(t, p, op(events.FileUpload, "/srv/a")); v.Price.Limit != 86_400_000 {
		t.Errorf("%+v", v)
	}
	refused(t, p, op(events.FileDelete, "/var/log/a"), events.CodePath, "/srv")
	refused(t, p, op(events.FileRead, testPath), events.CodePath, "own files")
	relative := op(events.FileWrite, "a")
	refused(t, p, relative, events.CodePath, "relative")
	relative.Chat = "c"
	admitted(t, p, relative)
}

func TestTerms(t *testing.T) {
	const rules = `
sandbox: off
allowed_commands:
  - {argv: [a], cost_cents: 2, max_runtime_s: 10, max_output_bytes: 900, on_output_cap: truncate}
  - {argv: [a, b], cost_cents: 5, cents_per_second: 1, max_runtime_s: 20, max_output_bytes: 100, approval_mode: manual}
  - {argv: [build], max_runtime_s: 600}
  - {argv: [/usr/bin/stop], approval_mode: manual}
allow_commands: ["*"]
cost_cents: 1
`
	timed := func(a events.Action, seconds int64) events.Action {
		a.Timeout = events.Millis(seconds * 1000)
		return a
	}
	for _, c := range []struct {
		extra  string
		action events.Action
		want   string // price, manual, cap, truncate
	}{
		{"", argv("x"), "{1 0 30000} false 65536 false"},
		{"", timed(argv("x"), 99), "{1 0 30000} false 65536 false"},
		{"", sh("x"), "{1 0 60000} false 65536 true"},
		{"", timed(sh("x"), 1), "{1 0 1000} false 65536 true"},
		{"", timed(sh("x"), 999), "{1 0 120000} false 65536 true"},
		{"", events.Action{Argv: []string{"x"}, Async: true}, "{1 0 86400000} false 65536 true"},
		{"", events.Action{Line: "build", Async: true}, "{1 0 600000} false 65536 true"},
		{"max_runtime_s: 5", timed(sh("x"), 100), "{1 0 5000} false 65536 true"},
		{"max_runtime_s: 300\non_output_cap: kill", sh("x"), "{1 0 300000} false 65536 false"},
		{"", argv("a"), "{2 0 10000} false 900 true"},
		{"", argv("a", "b"), "{5 1 10000} true 100 true"},
		{"", sh("a; a b | x && true"), "{8 1 10000} true 100 true"},
		{"shell: login", sh("a; a b | x && true"), "{8 1 10000} true 100 true"},
		{"", sh("true && build"), "{1 0 600000} false 65536 true"},
		{"", sh("build; x"), "{2 0 60000} false 65536 true"},
		{"", argv("env", "build"), "{1 0 30000} false 65536 false"},
		{"", argv("nice", "/bin/a", "b"), "{5 1 10000} true 100 false"},
		{"", sh("true | stop"), "{1 0 60000} true 65536 true"},
		{"", sh("pwd; true"), "{0 0 60000} false 65536 true"},
		{"approval_mode: manual", sh("pwd"), "{0 0 60000} true 65536 true"},
		{"shell: off", sh("x 'y z'"), "{1 0 30000} false 65536 false"},
	} {
		v := admitted(t, load(t, rules+c.extra), c.action)
		if got := fmt.Sprint(v.Price, v.Manual, v.MaxOutput, v.Truncate); got != c.want {
			t.Errorf("%s, %q%s: got %s, want %s", c.extra, c.action.Argv, c.action.Line, got, c.want)
		}
	}
}

func TestCallers(t *testing.T) {
	p := load(t, `
allowed_callers: [worker, boss, intern]
allowed_commands:
  - {argv: [ls], exact: true}
  - {argv: [ls, /payroll], callers: [boss]}
  - {argv: [payroll], callers: [boss]}
  - [id]
files: {write: [/srv]}
callers:
  intern: {tools: [ssh_read_file]}
  boss: {deny_commands: ["*payroll-x*"]}
  worker: {read_only: true, deny_commands: ["id -u"], approval_mode: manual}`)
	seen := fmt.Sprint(refused(t, p, argv("ls", "/"), ""), refused(t, p, argv("x"), ""), p.Menu("worker"))
	if strings.Contains(seen, "payroll") {
		t.Errorf("another caller's rule shows: %s", seen)
	}
	try(t, p, "- payroll\n- ls /payroll\n- id -u\n- id > /srv/a")
	if !admitted(t, p, argv("id")).Manual || !p.Menu("worker").Commands[0].Manual || p.Menu("worker").Write != nil {
		t.Error("the caller is not narrowed")
	}
	if _, v, r := judge(p, "boss", sh("payroll; id -u > /srv/a")); r != nil || v.Manual {
		t.Error(v, r)
	}
	for caller, want := range map[string]events.Code{"intern": events.CodeTool, "stranger": events.CodeCaller} {
		if _, _, r := judge(p, caller, argv("id")); r == nil || r.Code != want || p.Menu(caller).Commands != nil {
			t.Error(caller, r)
		}
	}
}
