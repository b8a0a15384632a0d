package runner

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"qalsh/runner/proctree"
	"qalsh/runner/sandbox"
)

func TestLeftoversAreStoppedAndNamed(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	for name, script := range map[string]string{
		"background": "sleep 300 & echo $! >background; ",
		"escaped":    escapee("escaped"),
		"unmarked":   "bash -c 'ulimit -x 5; setsid sleep 300 & echo $! >unmarked'; ",
	} {
		got := d.sh(script + "echo up")
		if got.stdout != "up\n" || got.Exit.Code != 0 || alive(d.pidIn(name)) {
			t.Errorf("%s: %+v", name, got)
		}
		wantIn(t, strings.Join(got.Notes, "\n"), "stopped", "async job")
	}
	wantIn(t, d.sh(escapee("named") + `until grep -q sleep /proc/$(cat named)/comm; do :; done`).Notes[0], "(sleep)")
}

func TestARunStopsOnlyItsOwn(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	server := d.background(escapee("kept") + "until [ -e quit ]; do sleep 0.02; done")
	kept := d.pidIn("kept")
	d.output(escapee("stopped"))
	if got := d.sh("true"); alive(d.pidIn("stopped")) || !alive(kept) || len(got.Notes) > 0 {
		t.Fatalf("the wrong process was stopped: %+v", got)
	}
	d.output("touch quit")
	if _, err := server.wait(t); err != nil || alive(kept) {
		t.Errorf("it outlived its run: %v", err)
	}
}

func TestALongRunCollectsItsOrphans(t *testing.T) {
	newDevice(t, sandbox.Auto).output(`(true & echo $! >orphan); while [ -e /proc/$(cat orphan) ]; do sleep 0.02; done`)
}

func TestCancellingKillsTheWholeTree(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	run := d.background(`trap "" TERM; ` + escapee("escaped") + "sleep 300 & echo $! >child; wait; touch late")
	child := d.pidIn("child")
	run.cancel()
	got, err := run.wait(t)
	if _, missing := os.Stat(d.work + "/late"); err != nil || !got.Interrupted || !got.Ran || alive(child) || alive(d.pidIn("escaped")) || missing == nil {
		t.Errorf("%+v, %v", got, err)
	}
	d.output("true") // a killed cgroup is not used again
}

// stuck is a stream that takes nothing until it is closed.
type stuck chan struct{}

func (s stuck) Write(data []byte) (int, error) {
	<-s
	return len(data), nil
}

func TestAStuckStreamDelaysNeitherOthersNorTheKill(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stream, results := make(stuck), make(chan Result)
	go func() {
		result, _ := d.Run(ctx, d.task("sh", "-c", "echo $$ >flood; exec yes"), Streams{Stdout: stream})
		results <- result
	}()
	flood := d.pidIn("flood")
	d.output("true")
	cancel()
	eventually(t, "the kill", func() bool { return !alive(flood) })
	close(stream)
	if got := <-results; !got.Interrupted {
		t.Errorf("%+v", got)
	}
}

// cgroupsOf lists the cgroups that a keeper made.
func cgroupsOf(keeper int) []string {
	own, _ := os.ReadFile("/proc/self/cgroup")
	_, name, _ := strings.Cut(string(own), "0::")
	var found []string
	for _, mount := range proctree.CgroupMounts() {
		matches, _ := filepath.Glob(filepath.Join(mount, strings.TrimSpace(name), "qalsh-"+strconv.Itoa(keeper)+"-*"))
		found = append(found, matches...)
	}
	return found
}

// family is a script that writes the pids of an escapee, the worker and the keeper, and then waits.
var family = escapee("escaped") + `echo $PPID >worker; cut -d" " -f4 /proc/$PPID/stat >keeper; exec sleep 300`

func TestADeadWorkerOrKeeperIsReplaced(t *testing.T) {
	for _, victim := range []string{"worker", "keeper"} {
		d := newDevice(t, sandbox.Auto)
		run := d.background(family)
		keeper := d.pidIn("keeper")
		must(t, unix.Kill(d.pidIn(victim), unix.SIGKILL))
		if _, err := run.wait(t); err == nil || alive(d.pidIn("escaped")) || len(cgroupsOf(keeper)) > 0 {
			t.Errorf("killing the %s: error %v, cgroups %v", victim, err, cgroupsOf(keeper))
		}
		idle, err := strconv.Atoi(d.output("echo $PPID"))
		must(t, err)
		must(t, unix.Kill(idle, unix.SIGKILL))
		eventually(t, "the idle worker's death", func() bool { return errors.Is(unix.Kill(idle, 0), unix.ESRCH) })
		d.output("true")
	}
}

func TestACommandGainsNothingByHaltingItsWorker(t *testing.T) {
	for signal, want := range map[string]string{"STOP": "suspended", "KILL": "signal: killed"} {
		d := newDevice(t, sandbox.Auto)
		_, err := d.background(escapee("escaped") + "kill -" + signal + " $PPID; sleep 300").wait(t)
		if err == nil || !strings.Contains(err.Error(), want) || alive(d.pidIn("escaped")) {
			t.Errorf("%s: %v", signal, err)
		}
	}
}

// daemonCommand is a daemon in a process of its own, started by a shell after prelude, that runs one script.
func daemonCommand(t *testing.T, d *device, prelude, script string) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	return exec.Command(needProgram(t, "bash"), "-c", prelude+` exec -a test-daemon "$@"`, "-", self, d.work, d.RunAs, script)
}

func playDaemon() error {
	r := New()
	defer r.Close()
	task := Task{Confinement: Confinement{RunAs: os.Args[2]}, Path: testPath, Dir: os.Args[1], Argv: []string{"sh", "-c", os.Args[3]}}
	_, err := r.Run(context.Background(), task, Streams{Stdout: os.Stdout, Stderr: os.Stderr})
	return err
}

func TestAKilledDaemonTakesAllAlong(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	daemon := daemonCommand(t, d, "", family)
	must(t, daemon.Start())
	keeper := d.pidIn("keeper")
	must(t, daemon.Process.Kill())
	_ = daemon.Wait()
	eventually(t, "all to go", func() bool {
		return !alive(keeper) && !alive(d.pidIn("worker")) && !alive(d.pidIn("escaped")) && len(cgroupsOf(keeper)) == 0
	})
}

func TestCloseLeavesNothing(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	run := d.background(family)
	keeper := d.pidIn("keeper")
	if made := len(cgroupsOf(keeper)) > 0; made != strings.Contains(d.enforced(), "kill=cgroup") {
		t.Errorf("a cgroup was made: %t, but the receipt says %s", made, d.enforced())
	}
	d.Close()
	if alive(keeper) || alive(d.pidIn("worker")) || alive(d.pidIn("escaped")) || len(cgroupsOf(keeper)) > 0 {
		t.Error("something is left")
	}
	if _, err := run.wait(t); err == nil {
		t.Error("the run got no error")
	}
	if _, err := d.Prepare(d.Confinement); !errors.Is(err, errClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestAnOldWorkerDrains(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	run := d.background("echo $PPID >worker; until [ -e quit ]; do sleep 0.02; done; exit 5")
	old := d.pidIn("worker")
	if d.output("echo $PPID") != strconv.Itoa(old) {
		t.Error("the same confinement got another worker")
	}
	d.Sandbox = sandbox.Off
	if d.output("echo $PPID; touch quit") == strconv.Itoa(old) {
		t.Error("a changed confinement got the same worker")
	}
	if got, err := run.wait(t); err != nil || got.Exit.Code != 5 {
		t.Errorf("%+v, %v", got, err)
	}
	eventually(t, "the old worker to exit", func() bool { return !alive(old) })
}

func TestACommandCannotLeaveItsCgroup(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	if !strings.Contains(d.enforced(), "kill=cgroup") {
		t.Skip("needs a writable cgroup")
	}
	leave := func() string {
		d.enforced()
		return "echo $$ >" + cgroupsOf(d.workers[len(d.workers)-1].keeper.Pid)[0] + "/worker/cgroup.procs"
	}
	d.denied(leave())
	if os.Geteuid() == 0 {
		d.RunAs = "nobody"
		d.denied(leave())
	}
	// With no sandbox it can, and is stopped all the same.
	d.RunAs, d.Sandbox = "", sandbox.Off
	d.output(leave() + " || exit; " + escapee("escaped"))
	if alive(d.pidIn("escaped")) {
		t.Error("it outlived its run")
	}
}
