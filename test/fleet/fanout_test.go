package fleet

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFanOutGroupsListsAndRepeats(t *testing.T) {
	e := newEstate(t, "a", "b", "c", "d")
	for name, content := range map[string]string{"a": "same\n", "b": "x\n== a,b,c,d (4 devices): EXITED 0", "c": "same\n"} {
		e.check(os.WriteFile(filepath.Join(e.work, name, "f"), []byte(content), 0o600))
	}
	grouped := e.do(e.agent, 1, "exec", "@role=web", "cat", "f").says("d: failed: EXITED 1", "3 ok, 1 failed; cost 12¢; 4 receipts")
	want := "== a,c (2 devices): EXITED 0\n  | same\n== b (1 device): EXITED 0\n  | x\n  | == a,b,c,d (4 devices): EXITED 0\n== d (1 device): EXITED 1\n  ! cat:"
	if !strings.HasPrefix(grouped.stdout, want) {
		t.Fatalf("got\n%s", grouped.stdout)
	}
	e.do(e.agent, 255, "exec", "@role=db", "touch", "x").says("no device", "nothing ran")
	e.do(e.agent, 255, "exec", "a,typo", "touch", "x").says("typo", "nothing ran")
	e.do(e.agent, 255, "exec", "a,", "touch", "x").says("nothing ran")
	e.do(e.agent, 126, "sh", "--json", "--parallel", "1", "--max-errors", "2", "@all", "reboot").wantStatuses("a:REFUSED b:REFUSED c:SKIPPED d:SKIPPED")

	e.check(e.devices["b"].Stop())
	e.soon(e.agent, "b  offline", "hosts")
	e.do(e.agent, 255, "exec", "b", "touch", "x").says("b is offline; nothing ran")
	once := []string{"exec", "--json", "--id", "once", "c,b,a,c", "touch", "once"}
	e.do(e.agent, 255, once...).wantStatuses("a:EXITED b:OFFLINE c:EXITED").says("b: OFFLINE; nothing ran")
	e.check(os.Remove(filepath.Join(e.work, "a", "once")))
	e.check(e.devices["b"].Start())
	e.do(e.agent, 0, once...).says("cost 3¢; 3 receipts verified, 2 replayed")
	if e.holding("once") != 2 || e.holding("x") != 0 {
		t.Fatal("a command ran twice, or where it must not have")
	}
	e.do(e.agent, 0, "receipt", "--json", "--device", "c", "once").says(`"c"`)
	e.wantSpent(7 * price)

	e.check(os.WriteFile(filepath.Join(e.agent.Dir, "agents", "bob.yaml"), []byte("hosts: [a, d]\n"), 0o600))
	e.do(e.agent, 0, "exec", "--json", "@role=web", "echo", "hi").wantStatuses("a:EXITED d:EXITED")
	e.do(e.agent, 126, "exec", "--json", "a,b", "echo", "hi").wantStatuses("a:EXITED b:REFUSED")
	if hosts := e.do(e.agent, 0, "hosts").says("role=web", "touch *"); strings.Contains(hosts.stdout, "\nb  ") {
		t.Fatalf("the settings leave b out:\n%s", hosts.stdout)
	}
}

func TestFanOutKeepsToItsTotalAsksOnceAndCancels(t *testing.T) {
	e := newEstate(t, "a", "b", "c")
	e.do(e.agent, 126, "exec", "--json", "--max-total-cents", "8", "@all", "touch", "two").says("over_total")
	e.do(e.agent, 126, "exec", "--max-total-cents", "2", "a", "touch", "none")
	e.begin(e.agent, "n\n", "exec", "--confirm", "@all", "touch", "none").wait(126).says("3 devices: a, b, c (at most 9¢ in all)", "nothing ran")
	if asked := e.begin(e.agent, "y\n", "exec", "--confirm", "@all", "touch", "all").wait(0); strings.Count(asked.stderr, "[y/N]") != 1 {
		t.Fatal(asked.stderr)
	}
	if e.holding("two") != 2 || e.holding("none") != 0 || e.holding("all") != 3 {
		t.Fatal("the commands did not run where they should have")
	}
	e.wantSpent(5 * price)

	sleeping := e.begin(e.agent, "", "sh", "--json", "--parallel", "2", "@all", "touch begun; sleep 25")
	e.eventually("two have begun", func() bool { return e.holding("begun") == 2 })
	e.check(sleeping.command.Process.Signal(os.Interrupt))
	sleeping.wait(130).wantStatuses("a:CANCELLED b:CANCELLED c:SKIPPED")
}

func TestFanOutReachesDirectDevicesBesideAFleets(t *testing.T) {
	e := newEstate(t, "a")
	lone, err := e.fleet.Home("lone").Serve("lone", e.policy(""))
	e.check(err)
	t.Cleanup(func() { e.check(lone.Stop()) })
	e.check(lone.Pair(e.agent, "bob", "--credit", "77"))
	e.do(e.agent, 0, "exec", "--json", "@all", "touch", "x").wantStatuses("a:EXITED lone:EXITED").says(`"anchored"`, `"logged"`)
	e.do(e.agent, 0, "balance").says("497¢", "74¢")
	e.do(e.agent, 0, "audit", "--json", "@role=web").wantStatuses("a:EXITED")
	e.do(e.agent, 0, "accept", e.do(e.owner, 0, "rotate", "bob").stdout).says("a new invite: lone")
}
