package runner

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/runner/sandbox"
	"qalsh/runner/shell"
)

const (
	testPath = "/usr/bin:/bin"
	// patience is far longer than anything should take, even on a loaded machine.
	patience = 30 * time.Second
)

func TestMain(m *testing.M) {
	Main()
	if role := testRoles[os.Args[0]]; role != nil {
		if err := role(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(m.Run())
}

// lacks skips a test that this machine cannot run, unless CI promised that it could.
func lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("needs %s", what)
	}
	t.Skipf("needs %s", what)
}

func needProgram(t testing.TB, name string) string {
	t.Helper()
	program, err := exec.LookPath(name)
	if err != nil {
		lacks(t, name)
	}
	return program
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root")
	}
}

// device is a runner with a hidden home, and a folder to work in that any user can write.
type device struct {
	t testing.TB
	*Runner
	Confinement
	base, home, work string
}

func newDevice(t testing.TB, mode sandbox.Mode) *device {
	t.Helper()
	base := openTempDir(t)
	d := &device{t: t, Runner: New(), base: base, home: base + "/qalsh", work: base + "/work"}
	t.Cleanup(d.Close)
	must(t, os.Mkdir(d.home, 0o700))
	must(t, os.Mkdir(d.work, 0o777))
	must(t, os.Chmod(d.work, 0o777))
	writeFile(t, d.home+"/key", "SECRET", 0o600)
	d.Confinement = Confinement{Sandbox: mode, Path: testPath, Write: []string{d.work}, Hidden: []string{d.home}, Scratch: d.home + "/scratch"}
	return d
}

// openTempDir is a temporary folder that other users can enter.
func openTempDir(t testing.TB) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	must(t, os.Chmod(filepath.Dir(dir), 0o755))
	must(t, os.Chmod(dir, 0o755))
	return dir
}

// enforced prepares the worker. It skips the test where the kernel cannot give the sandbox.
func (d *device) enforced() string {
	d.t.Helper()
	enforced, err := d.Prepare(d.Confinement)
	if err != nil && (strings.Contains(err.Error(), "needs Landlock") || d.Sandbox == sandbox.Strict && !hasNamespaces()) {
		d.t.Skipf("needs Landlock and namespaces: %v", err)
	}
	must(d.t, err)
	return strings.Join(enforced, " ")
}

var hasNamespaces = sync.OnceValue(func() bool { return exec.Command("unshare", "-Urm", "true").Run() == nil })

// ran is a result with its output.
type ran struct {
	Result
	stdout, stderr string
}

func (d *device) task(argv ...string) Task {
	return Task{Confinement: d.Confinement, Path: d.Path, Dir: d.work, Argv: argv}
}

func (d *device) do(task Task) ran {
	d.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 4*patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	result, err := d.Run(ctx, task, Streams{Stdout: &stdout, Stderr: &stderr, Judge: admitAll})
	must(d.t, err)
	if result.Interrupted {
		d.t.Fatalf("%v did not end: %s%s", task, &stdout, &stderr)
	}
	return ran{result, stdout.String(), stderr.String()}
}

func (d *device) sh(script string) ran {
	d.t.Helper()
	return d.do(d.task("sh", "-c", script))
}

// output runs a script that must succeed.
func (d *device) output(script string) string {
	d.t.Helper()
	got := d.sh(script)
	if got.Exit.Code != 0 || got.Exit.Signal != 0 {
		d.t.Fatalf("%s: %+v", script, got)
	}
	return strings.TrimSpace(got.stdout)
}

// denied runs scripts that must each fail, and show no secret.
func (d *device) denied(scripts ...string) {
	d.t.Helper()
	for _, script := range scripts {
		if got := d.sh(script); got.Exit.Code == 0 || strings.Contains(got.stdout, "SECRET") {
			d.t.Errorf("%s was not stopped: %+v", script, got)
		}
	}
}

// job is a script that runs in the background.
type job struct {
	cancel context.CancelFunc
	done   chan struct{}
	result Result
	err    error
}

func (d *device) background(script string) *job {
	ctx, cancel := context.WithCancel(context.Background())
	d.t.Cleanup(cancel)
	j, task := &job{cancel: cancel, done: make(chan struct{})}, d.task("sh", "-c", script)
	go func() {
		defer close(j.done)
		j.result, j.err = d.Run(ctx, task, Streams{})
	}()
	return j
}

func (j *job) wait(t testing.TB) (Result, error) {
	t.Helper()
	select {
	case <-j.done:
	case <-time.After(patience):
		t.Fatal("the run did not end")
	}
	return j.result, j.err
}

// escapee is a script that leaves its session and its parent, ignores TERM, and writes its pid to a file.
func escapee(file string) string {
	return fmt.Sprintf(`(setsid sh -c 'trap "" TERM HUP; echo $$ >%[1]s; exec sleep 300' &); until [ -s %[1]s ]; do sleep 0.01; done; `, file)
}

// pidIn waits for a script to write a pid to a file in its folder.
func (d *device) pidIn(file string) (pid int) {
	d.t.Helper()
	eventually(d.t, "a pid in "+file, func() bool {
		content, _ := os.ReadFile(filepath.Join(d.work, file))
		pid, _ = strconv.Atoi(strings.TrimSpace(string(content)))
		return pid > 0
	})
	return pid
}

func alive(pid int) bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func admitAll(shell.Step) *events.Refusal { return nil }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t testing.TB, path, content string, mode os.FileMode) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(content), mode))
}

func wantIn(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q lacks %q", got, part)
		}
	}
}
