package runner

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"qalsh/runner/sandbox"
	"qalsh/runner/shell"
)

func TestArgvEndings(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	writeFile(t, d.work+"/here", "#!/bin/sh\necho here\n", 0o755)
	writeFile(t, d.work+"/bare", "echo a shell read this\n", 0o755)
	writeFile(t, d.work+"/orphaned", "#!/no/such/interpreter\n", 0o755)
	writeFile(t, d.work+"/bin/data", "", 0o644)
	d.Path = ":.:bin:" + d.work + "/bin:" + testPath
	for _, c := range []struct {
		argv           []string
		exit           shell.Exit
		ran, missing   bool
		stdout, stderr string
	}{
		{argv: []string{"echo", "a  b", "$HOME", "*", ""}, ran: true, stdout: "a  b $HOME * \n"},
		{argv: []string{"sh", "-c", "echo out; echo note >/dev/stderr; exit 7"}, exit: shell.Exit{Code: 7}, ran: true, stdout: "out\n", stderr: "note"},
		{argv: []string{"sh", "-c", "kill -TERM $$"}, exit: shell.Exit{Signal: 15}, ran: true},
		{argv: []string{"wc", "-l"}, ran: true, stdout: "0\n"},
		{argv: []string{"./here"}, ran: true, stdout: "here\n"},
		{argv: []string{"here"}, exit: shell.Exit{Code: 127}, missing: true, stderr: "here: not installed"},
		{argv: []string{"./gone"}, exit: shell.Exit{Code: 127}, missing: true, stderr: "not installed"},
		{argv: []string{""}, exit: shell.Exit{Code: 127}, missing: true, stderr: "not installed"},
		{argv: []string{"data"}, exit: shell.Exit{Code: 126}, stderr: "permission denied"},
		{argv: []string{"./bare"}, exit: shell.Exit{Code: 126}, stderr: "exec format error"},
		{argv: []string{"./orphaned"}, exit: shell.Exit{Code: 126}, stderr: "interpreter"},
		{argv: []string{"echo", "a\x00b"}, exit: shell.Exit{Code: 126}, stderr: "invalid argument"},
		{exit: shell.Exit{Code: 126}, stderr: "no program"},
	} {
		got := d.do(d.task(c.argv...))
		if got.Exit != c.exit || got.Ran != c.ran || got.NotInstalled != c.missing || got.stdout != c.stdout ||
			!strings.Contains(got.stderr, c.stderr) || len(got.Notes) > 0 {
			t.Errorf("%q: %+v", c.argv, got)
		}
	}
	task := d.task("true")
	task.Dir = d.work + "/nowhere"
	if got := d.do(task); got.Ran || got.NotInstalled || !strings.Contains(got.stderr, "working directory") {
		t.Errorf("in a missing folder: %+v", got)
	}
}

func TestACommandInheritsNothing(t *testing.T) {
	t.Setenv("DAEMON_TOKEN", "SECRET")
	d := newDevice(t, sandbox.Auto)
	own, err := LookupUser("")
	must(t, err)
	if got, want := d.do(d.task("env")).stdout, "PATH="+testPath+"\nHOME="+own.Home+"\nLANG=C.UTF-8\nTERM=dumb\n"; got != want {
		t.Errorf("the environment is %q, want %q", got, want)
	}
	stat := strings.Fields(d.do(d.task("cat", "/proc/self/stat")).stdout)
	if pid, session, terminal := stat[0], stat[5], stat[6]; session != pid || terminal != "0" {
		t.Errorf("process %s has session %s and terminal %s", pid, session, terminal)
	}
	// This daemon ignores signals and holds a descriptor that it inherited.
	report, err := daemonCommand(t, d, `trap "" HUP INT TSTP PIPE; exec 9</dev/null;`, "ls /proc/self/fd; grep ^Sig /proc/self/status").CombinedOutput()
	must(t, err)
	wantIn(t, string(report), "0\n1\n2\n3\nSig", "SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000")
}

func TestLargeStreamsArriveWhole(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	task := d.task("tee", "/dev/stderr")
	task.Stdin = []byte(strings.Repeat("0123456789\x00\xff\n", 80_000))
	if got := d.do(task); got.stdout != string(task.Stdin) || got.stderr != got.stdout {
		t.Errorf("%d bytes went in, and %d and %d came out", len(task.Stdin), len(got.stdout), len(got.stderr))
	}
}

func TestConcurrentRunsKeepTheirOutput(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	var callers sync.WaitGroup
	for caller := range 8 {
		callers.Go(func() {
			for i := range 25 {
				word := fmt.Sprint(caller, "-", i)
				var stdout strings.Builder
				got, err := d.Run(context.Background(), d.task("echo", word), Streams{Stdout: &stdout})
				if err != nil || stdout.String() != word+"\n" || got.Exit != (shell.Exit{}) || len(got.Notes) > 0 {
					t.Errorf("echo %s: %q, %+v, %v", word, &stdout, got, err)
				}
			}
		})
	}
	callers.Wait()
}

func TestAnEndedContextStartsNothing(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	got, err := d.Run(ctx, d.task("touch", "made"), Streams{})
	if _, missing := os.Stat(d.work + "/made"); err != nil || got.Ran || !got.Interrupted || missing == nil {
		t.Errorf("%+v, %v", got, err)
	}
}

func BenchmarkTrue(b *testing.B) {
	for _, mode := range []sandbox.Mode{"bare", sandbox.Auto, sandbox.Strict} {
		for _, width := range []int{1, 8} {
			b.Run(fmt.Sprint(mode, "/", width), func(b *testing.B) {
				once := spawnBare
				if mode != "bare" {
					d := newDevice(b, mode)
					d.enforced()
					once = func() error {
						_, err := d.Run(b.Context(), d.task("/usr/bin/true"), Streams{})
						return err
					}
				}
				b.ResetTimer()
				var callers sync.WaitGroup
				for caller := range width {
					callers.Go(func() {
						for i := caller; i < b.N; i += width {
							if err := once(); err != nil {
								b.Error(err)
							}
						}
					})
				}
				callers.Wait()
				b.StopTimer()
			})
		}
	}
}

func spawnBare() error {
	process, err := os.StartProcess("/usr/bin/true", []string{"true"}, &os.ProcAttr{Env: []string{}})
	if err == nil {
		_, err = process.Wait()
	}
	return err
}
