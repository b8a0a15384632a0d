package runner

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/runner/files"
	"qalsh/runner/sandbox"
	"qalsh/runner/shell"
)

func (d *device) scope() files.Scope {
	return files.Scope{Read: d.Read, Write: d.Write, Hidden: d.Hidden}
}

func (d *device) line(mode shell.Mode, text string) Task {
	task := d.task()
	task.Line = &Line{Text: text, Mode: mode, State: events.Shell{Dir: d.work}, Scope: d.scope()}
	return task
}

func TestLinesRunInEveryMode(t *testing.T) {
	for _, confined := range []sandbox.Mode{sandbox.Auto, sandbox.Strict} {
		t.Run(string(confined), func(t *testing.T) {
			t.Setenv("HOME", t.TempDir()) // with no profile
			d := newDevice(t, confined)
			d.enforced()
			must(t, os.Mkdir(d.work+"/sub", 0o755))
			for _, mode := range []shell.Mode{shell.Checked, shell.LoginJudged, shell.LoginRaw} {
				task := d.line(mode, "cat | wc -l; cd sub; export V='x y'; exit 4")
				task.Stdin = []byte("a\nb\n")
				got := d.do(task)
				if got.stdout != "2\n" || got.Exit.Code != 4 || !got.Ran || got.State.Dir != d.work+"/sub" || !slices.Contains(got.State.Env, "V=x y") {
					t.Errorf("mode %d: %+v, state %+v", mode, got, got.State)
				}
			}
			if got := d.do(d.line(shell.Checked, "no-such-program")); got.Exit.Code != 127 || !got.NotInstalled {
				t.Errorf("%+v", got)
			}
			got := d.do(d.line(shell.LoginRaw, "setsid sleep 300 & echo up"))
			wantIn(t, got.stdout+strings.Join(got.Notes, "\n"), "up\n", "sleep", "async job")
		})
	}
}

func TestTheDaemonJudgesEachStep(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	var judged []string
	got, err := d.Run(t.Context(), d.line(shell.Checked, "W=b; touch a; touch $W; touch c"), Streams{Judge: func(step shell.Step) *events.Refusal {
		if judged = append(judged, step.Argv[1]); step.Expanded {
			return events.Refuse(events.StageWhitelist, events.CodeDenied, "not that")
		}
		return nil
	}})
	made, _ := filepath.Glob(d.work + "/*")
	if err != nil || got.Refusal == nil || got.Refusal.Code != events.CodeDenied || !slices.Equal(judged, []string{"a", "b"}) || len(made) != 1 {
		t.Errorf("%+v, %v; judged %v, made %v", got, err, judged, made)
	}
	if got, err := d.Run(t.Context(), d.line(shell.Checked, "touch d"), Streams{}); err != nil || got.Refusal == nil {
		t.Errorf("with no judge: %+v, %v", got, err)
	}
}

func TestALineIsCancelledWhileAStepIsJudged(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	got, err := d.Run(ctx, d.line(shell.Checked, "sh -c '(sleep 300 & echo $! >child)'; touch late"), Streams{Judge: func(step shell.Step) *events.Refusal {
		if step.Index == 1 {
			cancel()
			eventually(t, "the kill", func() bool { return !alive(d.pidIn("child")) })
		}
		return nil
	}})
	if _, missing := os.Stat(d.work + "/late"); err != nil || !got.Interrupted || got.Refusal != nil || missing == nil {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestRealWorkUnderStrict(t *testing.T) {
	if testing.Short() {
		t.Skip("builds with Go and npm")
	}
	for program, work := range map[string]string{
		"git": "git init -q a && cd a && touch f && git add f && git commit -qm one && cd .. && git clone -q a b && git -C b commit --allow-empty -qm two",
		"npm": `mkdir dep app && echo '{"name":"dep","version":"1.0.0"}' >dep/package.json && cd app && echo {} >package.json &&
			npm install --offline --no-audit --no-update-notifier ../dep && test -e node_modules/dep/package.json`,
		"go": `echo 'module m' >go.mod && echo 'package m; import "testing"; func TestM(*testing.T) {}' >m_test.go && go test -vet=off`,
	} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			d := newDevice(t, sandbox.Strict)
			d.Path, d.Network = filepath.Dir(needProgram(t, program))+":"+testPath, sandbox.Loopback
			if program == "go" { // with the sandbox's own, empty cache it takes a minute
				cache, err := exec.Command("go", "env", "GOCACHE").Output()
				must(t, err)
				d.Write = append(d.Write, strings.TrimSpace(string(cache)))
				work = "export GOCACHE=" + d.Write[1] + "; " + work
			}
			d.enforced()
			if got := d.do(d.line(shell.LoginRaw, work)); got.Exit != (shell.Exit{}) {
				t.Errorf("%+v", got)
			}
		})
	}
}
