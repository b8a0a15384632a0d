package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"qalsh/bus/client"
	"qalsh/events"
)

var tally = script("echo x >> tally; echo ran")

func TestAnIDIsHonouredOnceAcrossCrashesAndALostCache(t *testing.T) {
	w := newWorld(t, anything)
	first := w.do("once", tally)
	w.want(first, events.Exited, "ran\n")

	dropCache := func() {
		w.check(w.device.Stop())
		w.check(os.RemoveAll(filepath.Join(w.device.Dir, "devices", deviceName, "cache")))
		w.check(w.device.Start())
	}
	for _, upset := range []func(){func() {}, w.crash, w.restart, dropCache} {
		upset()
		w.wantRefusal(w.do("once", argv("touch", "other")), events.CodeIDReused)
		again := w.do("once", tally)
		if !again.Replayed || *again.Transcript != *first.Transcript || again.Stdout != "ran\n" {
			t.Fatalf("the repeat gave %+v", again)
		}
		w.wantSpent(1, 0)
	}
	w.wantAbsent("other")
	if w.read("tally") != "x\n" {
		t.Errorf("the tally is %q", w.read("tally"))
	}
}

func TestOneIDSentManyTimesAtOnceRunsOnce(t *testing.T) {
	w := newWorld(t, anything)
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if output, err := w.home.Run("sh", "--id", "shared", deviceName, tally.Line); err != nil || output != "ran\n" {
				t.Errorf("got %q, %v", output, err)
			}
		})
	}
	group.Wait()
	if w.read("tally") != "x\n" {
		t.Errorf("the tally is %q", w.read("tally"))
	}
	w.wantSpent(1, 0)
}

func TestIDsBelongToTheirCaller(t *testing.T) {
	w := newWorld(t, anything)
	other := w.pair("other")
	w.want(w.do("mine", argv("echo", "private")), events.Exited, "private\n")
	if _, err := other.WaitJob(t.Context(), deviceName, "mine"); !errors.Is(err, client.ErrNotFound) {
		t.Errorf("another agent asked for the result and got %v", err)
	}
	result, err := other.Do(t.Context(), client.Request{ID: "mine", Action: argv("echo", "own")})
	w.check(err)
	w.want(result, events.Exited, "own\n")
}

func TestACrashStopsTheRunAndLeavesItUnknown(t *testing.T) {
	w := newWorld(t, anything+"max_concurrent_operations: 1\n")
	running := w.start("running", blocker("run"))
	pid := w.awaitBlocker("run")
	queued := w.start("queued", argv("touch", "late"))
	w.eventually("both are held", func() bool {
		book, err := w.agent.Wallet(t.Context(), deviceName, 0)
		return err == nil && book.Held == 4
	})
	w.device.Kill()
	w.awaitGone(pid)
	w.check(w.device.Start())

	w.want(w.finish(running), events.Unknown, "")
	w.wantRefusal(w.finish(queued), events.CodeInterrupted)
	w.want(w.do("running", blocker("run")), events.Unknown, "")
	w.wantAbsent("late")
	w.wantSpent(0, 0)
	if w.read("run") != pid+"\n" {
		t.Errorf("it ran as %q", w.read("run"))
	}
}

func TestCommandsRunInAWorkerThatIsReplacedWhenItDies(t *testing.T) {
	w := newWorld(t, anything)
	call := w.start("", events.Action{Line: "echo unpaid; " + blocker("run").Line})
	pid := w.awaitBlocker("run")
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	w.check(err)
	worker, err := strconv.Atoi(strings.Fields(string(stat))[3])
	w.check(err)
	if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", worker)); worker == w.device.PID() || !strings.Contains(string(name), "qalsh") {
		t.Fatalf("the command's parent is %q", name)
	}
	w.check(syscall.Kill(worker, syscall.SIGKILL))

	w.want(w.finish(call), events.Unknown, "")
	w.awaitGone(pid)
	w.want(w.do("", argv("echo", "again")), events.Exited, "again\n")
	w.wantSpent(1, 0)
}

func TestCrashesUnderLoadKeepEveryPromise(t *testing.T) {
	w := newWorld(t, anything+"max_requests_per_s: 10000\n")
	const callers, each = 4, 40
	results := make(chan *events.Result, callers*each)
	for c := range callers {
		go func() {
			for i := range each {
				id := fmt.Sprintf("r%d-%d", c, i)
				request := client.Request{ID: id, Action: events.Action{Line: "echo " + id + " >> tally"}}
				result, err := w.agent.Do(t.Context(), request)
				for err != nil && t.Context().Err() == nil {
					result, err = w.agent.Do(t.Context(), request)
				}
				results <- result
			}
		}()
	}
	var ended []*events.Result
	for len(ended) < cap(results) {
		if ended = append(ended, <-results); len(ended)%35 == 0 {
			w.crash()
		}
	}

	var spent int64
	tally, log := w.read("tally"), w.operate("audit", "--json")
	for _, result := range ended {
		spent += result.Cost
		runs := strings.Count(tally, result.ID+"\n")
		if runs > 1 || result.Status == events.Exited && runs == 0 || result.Status == events.Refused && runs > 0 {
			t.Errorf("%s is %s and ran %d times", result.ID, result.Status, runs)
		}
		if !strings.Contains(log, result.Transcript.String()) {
			t.Errorf("the receipt of %s is not in the log", result.ID)
		}
	}
	w.wantSpent(spent, 0)
}

func TestADeviceThatLostPartOfItsLogRunsNothingForACallerWhoSawIt(t *testing.T) {
	w := newWorld(t, anything)
	folder, earlier := filepath.Join(w.device.Dir, "devices", deviceName), t.TempDir()
	w.check(w.device.Stop())
	w.check(os.CopyFS(earlier, os.DirFS(filepath.Join(folder, "store"))))
	w.check(w.device.Start())
	w.want(w.do("once", tally), events.Exited, "ran\n")

	w.check(w.device.Stop())
	w.check(errors.Join(os.RemoveAll(filepath.Join(folder, "store")), os.CopyFS(filepath.Join(folder, "store"), os.DirFS(earlier))))
	if err := w.device.Start(); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Fatalf("a daemon whose cache is ahead of its log gave %v", err)
	}
	w.check(os.RemoveAll(filepath.Join(folder, "cache")))
	w.check(w.device.Start())
	if _, err := w.agent.Do(t.Context(), client.Request{ID: "once", Action: tally}); !errors.Is(err, client.ErrDiverged) {
		t.Errorf("got %v", err)
	}
	if w.read("tally") != "x\n" {
		t.Errorf("the tally is %q", w.read("tally"))
	}
}
