package policy

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/runner/shell"
)

const testPath = "/etc/qalsh-test/policy.yaml"

func load(t testing.TB, source string) *Policy {
	t.Helper()
	p, err := Parse(testPath, []byte(source), Host{Hidden: []string{"/srv/qalsh"}})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// judge takes an action through Scan and Judge, as the pipeline does.
func judge(p *Policy, caller string, action events.Action) (Ask, *Verdict, *events.Refusal) {
	script, refusal := p.Scan(&action)
	ask := Ask{Caller: caller, Action: &action, Script: script, Dir: p.Workdir, RealPath: filepath.EvalSymlinks}
	if refusal != nil {
		return ask, nil, refusal
	}
	verdict, refusal := p.Judge(ask)
	return ask, verdict, refusal
}

func argv(words ...string) events.Action { return events.Action{Argv: words} }
func sh(line string) events.Action       { return events.Action{Line: line} }

func admitted(t testing.TB, p *Policy, action events.Action) *Verdict {
	t.Helper()
	_, verdict, refusal := judge(p, "worker", action)
	if refusal != nil {
		t.Fatalf("%q%s: %s", action.Argv, action.Line, refusal)
	}
	return verdict
}

// refused checks a refusal's code, unless that is "", and that its message holds each part.
func refused(t testing.TB, p *Policy, action events.Action, code events.Code, parts ...string) *events.Refusal {
	t.Helper()
	_, _, refusal := judge(p, "worker", action)
	if refusal == nil {
		t.Fatalf("%q%.200s was admitted", action.Argv, action.Line)
	}
	if code != "" && refusal.Code != code {
		t.Errorf("%q%.200s: code %s, want %s: %s", action.Argv, action.Line, refusal.Code, code, refusal.Message)
	}
	holds(t, refusal.Message, parts...)
	return refusal
}

func holds(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in: %s", part, text)
		}
	}
}

// try judges a script of lines, each marked + if it must be admitted and - if it must be refused.
func try(t *testing.T, p *Policy, script string) {
	t.Helper()
	for entry := range strings.Lines(script) {
		mark, line, _ := strings.Cut(strings.TrimSpace(entry), " ")
		if mark == "" {
			continue
		}
		if _, _, refusal := judge(p, "worker", sh(line)); (refusal == nil) != (mark == "+") {
			t.Errorf("%s %s: %v", mark, line, refusal)
		}
	}
}

// step admits a line, and then judges one of its commands with the given words.
func step(t *testing.T, p *Policy, line string, index int, dir string, words ...string) *events.Refusal {
	t.Helper()
	ask, verdict, refusal := judge(p, "worker", sh(line))
	if refusal != nil {
		t.Fatalf("%s: %s", line, refusal)
	}
	return p.JudgeStep(ask, verdict, shell.Step{Index: index, Argv: words, Dir: dir, Expanded: true})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, content string, mode os.FileMode) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), mode))
}

// anotherUser is an account that exists and is not the one running the test.
func anotherUser() string {
	if os.Geteuid() == 0 {
		return "nobody"
	}
	return "root"
}
