package daemon

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/test/rig"
)

func TestEndlessOutputIsCappedInBoundedMemory(t *testing.T) {
	w := newWorld(t, anything+"max_output_bytes: 1000\n")
	w.want(w.do("", argv("yes")), events.OutputCap, strings.Repeat("y\n", 500))

	flood := w.do("", events.Action{Line: "echo FIRST; yes | head -c 100000000; echo LAST"})
	if flood.Status != events.Exited || len(flood.Stdout) > 1000 || flood.Dropped < 99_000_000 ||
		!strings.HasPrefix(flood.Stdout, "FIRST\n") || !strings.HasSuffix(flood.Stdout, "LAST\n") {
		t.Errorf("a line's flood gave %+v", flood)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", w.device.PID()))
	w.check(err)
	if peak, _ := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])); peak > 80<<10 && !rig.Race {
		t.Errorf("the daemon grew to %d MB", peak>>10)
	}
}

func TestATimeoutStopsTheWholeTreeAndIsChargedBySecond(t *testing.T) {
	w := newWorld(t, "sandbox: off\nallowed_commands: [{argv: [sh], allow_metachars: true, cost_cents: 2, cents_per_second: 3}]\n")
	action := script(`trap "" TERM; setsid sleep 60 & echo $! > child; echo step1; wait`)
	action.Timeout = 2000
	result := w.do("", action)
	w.want(result, events.TimedOut, "step1\n")
	w.awaitGone(w.awaitBlocker("child"))
	w.wantSpent(2+3*2, 0)
}

func TestNothingStartsLate(t *testing.T) {
	w := newWorld(t, anything+"max_concurrent_operations: 1\n")
	running := w.start("", blocker("run"))
	w.awaitBlocker("run")
	w.wantRefusal(w.do("", events.Action{Argv: []string{"touch", "late"}, Timeout: 200}), events.CodeBusy)

	denied, patient := w.start("", argv("touch", "denied")), w.start("", argv("echo", "next"))
	w.eventually("both wait for the slot", func() bool {
		book, err := w.agent.Wallet(t.Context(), deviceName, 0)
		return err == nil && book.Held == 6
	})
	w.setPolicy(anything + "max_concurrent_operations: 1\ndeny_commands: ['touch *']\n")
	w.write("run.go", "")
	w.want(w.finish(running), events.Exited, "done\n")
	w.want(w.finish(patient), events.Exited, "next\n")
	w.wantRefusal(w.finish(denied), events.CodeDenied)
	w.wantAbsent("late")
	w.wantAbsent("denied")
	w.wantSpent(2, 0)
}

func TestConcurrentRequestsCannotOverdrawAWallet(t *testing.T) {
	w := newWorld(t, "allowed_commands: [[echo]]\ncost_cents: 100\n")
	var calls []*client.Call
	for range 20 {
		calls = append(calls, w.start("", argv("echo")))
	}
	ran := 0
	for _, call := range calls {
		if result := w.finish(call); result.Status == events.Exited {
			ran++
		} else {
			w.wantRefusal(result, events.CodeFunds)
		}
	}
	if ran != credit/100 {
		t.Errorf("%d ran on credit for %d", ran, credit/100)
	}
	w.wantSpent(credit, 0)
}

func TestAFloodIsCountedAndStarvesNobody(t *testing.T) {
	w := newWorld(t, "allowed_commands: [[echo]]\nmax_requests_per_s: 2\n")
	other := w.pair("other")
	w.want(w.do("first", argv("echo")), events.Exited, "\n")
	const sent = 200
	turnedAway := 0
	for range sent {
		if result := w.do("", argv("echo")); result.Anchor == nil && result.Refusal.Code == events.CodeRate {
			turnedAway++
		}
	}
	if !w.do("first", argv("echo")).Replayed {
		t.Error("a retry was told that nothing ran")
	}
	result, err := other.Exec(t.Context(), deviceName, "echo", "served")
	w.check(err)
	w.want(result, events.Exited, "served\n")

	counted := 0
	for _, match := range regexp.MustCompile(`(\d+) messages from agent turned away`).FindAllStringSubmatch(w.operate("audit", "--events"), -1) {
		n, _ := strconv.Atoi(match[1])
		counted += n
	}
	rows := strings.Count(w.operate("audit", "--json"), "\n")
	if turnedAway == 0 || counted != turnedAway || rows != sent-turnedAway+2 {
		t.Errorf("%d were turned away, the log counts %d, and it has %d rows", turnedAway, counted, rows)
	}
}

func TestACallerCannotFillTheLog(t *testing.T) {
	w := newWorld(t, "allowed_commands: [[seq]]\nmax_log_bytes_per_day: 100000\n")
	for range 2 {
		if result := w.do("", argv("seq", "12000")); result.Status != events.Exited {
			t.Fatalf("got %+v", result.Outcome)
		}
	}
	if result := w.do("", argv("seq", "1")); result.Refusal == nil || !strings.Contains(result.Refusal.Message, "max_log_bytes_per_day") {
		t.Errorf("got %+v", result.Outcome)
	}
}

func TestTheShortestRunHasBegunASecond(t *testing.T) {
	w := newWorld(t, "allowed_commands: [{argv: [/bin/true], cents_per_second: 1}]\n")
	for range 20 {
		if result := w.do("", events.Action{Line: ":"}); result.Duration < 1 {
			t.Fatalf("a run of %d ms would have no second to pay for", result.Duration)
		}
		if result := w.do("", argv("/bin/true")); result.Cost < 1 {
			t.Fatalf("a run of %d ms was free", result.Duration)
		}
	}
}
