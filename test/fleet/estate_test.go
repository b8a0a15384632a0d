package fleet

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/test/rig"
)

// estate is a fleet that is set up and used through the CLI alone. Each device works in a folder of its own.
type estate struct {
	*world
	owner, agent rig.Home
	devices      map[string]*rig.Device
}

// newEstate has devices labelled role=web, and an agent, bob, that is granted them.
func newEstate(t *testing.T, names ...string) *estate {
	t.Helper()
	e := &estate{world: newHub(t), devices: map[string]*rig.Device{}}
	e.owner, e.agent = e.fleet.Owner, e.fleet.Home("bob")
	e.do(e.agent, 0, "accept", e.do(e.owner, 0, "hub", "invite", "--agent", "bob", "--credit", "500").stdout)
	e.do(e.owner, 0, "grant", "bob", "@role=web").says("30 days")
	token := e.do(e.owner, 0, "hub", "invite", "--devices", "--uses", "9", "--label", "role=web").stdout
	for _, name := range names {
		e.join(name, name, token)
	}
	return e
}

func (e *estate) join(name, folder, token string) {
	e.Helper()
	home, work := e.fleet.Home(folder), filepath.Join(e.work, folder)
	e.do(home, 0, "init-device", name, "--hub", token)
	d := &rig.Device{Home: home, Name: name, Address: "none", PolicyPath: filepath.Join(home.Dir, "devices", name+".yaml")}
	e.check(os.Mkdir(work, 0o700))
	e.check(d.SetPolicy("workdir: " + work + "\n" + menu + "  - \"cat *\"\n"))
	e.check(d.Start())
	e.Cleanup(func() { e.check(d.Stop()) })
	e.device, e.devices[name] = d, d
}

// ran is a run of qalsh.
type ran struct {
	*testing.T
	command        *exec.Cmd
	stdout, stderr string
	wait           func(status int) *ran
}

func (e *estate) begin(home rig.Home, input string, args ...string) *ran {
	e.Helper()
	var stdout, stderr bytes.Buffer
	r := &ran{T: e.T, command: home.Command(args...)}
	r.command.Stdin, r.command.Stdout, r.command.Stderr = strings.NewReader(input), &stdout, &stderr
	r.command.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // no terminal to ask at
	e.check(r.command.Start())
	r.wait = func(status int) *ran {
		e.Helper()
		_ = r.command.Wait() // its status is checked
		if r.stdout, r.stderr = stdout.String(), stderr.String(); r.command.ProcessState.ExitCode() != status {
			e.Fatalf("qalsh %.200q: %v, want %d\n%s%s", args, r.command.ProcessState, status, r.stdout, r.stderr)
		}
		return r
	}
	return r
}

func (e *estate) do(home rig.Home, status int, args ...string) *ran {
	e.Helper()
	return e.begin(home, "", args...).wait(status)
}

// soon repeats a command until the devices have heard what makes it print a text.
func (e *estate) soon(home rig.Home, text string, args ...string) {
	e.Helper()
	e.eventually(strings.Join(args, " ")+" says "+text, func() bool {
		output, _ := home.Command(args...).CombinedOutput()
		time.Sleep(30 * time.Millisecond)
		return strings.Contains(string(output), text)
	})
}

func (r *ran) says(texts ...string) *ran {
	r.Helper()
	for _, text := range texts {
		if !strings.Contains(r.stdout+r.stderr, text) {
			r.Fatalf("%.200q does not say %q:\n%s%s", r.command.Args[1:], text, r.stdout, r.stderr)
		}
	}
	return r
}

// statuses reads the lines of --json as "DEVICE:STATUS ...".
func (r *ran) statuses() string {
	r.Helper()
	var all []string
	for line := range strings.Lines(r.stdout) {
		var result struct{ Device, Status string }
		if err := json.Unmarshal([]byte(line), &result); err != nil {
			r.Fatal(err)
		}
		all = append(all, result.Device+":"+result.Status)
	}
	return strings.Join(all, " ")
}

func (r *ran) wantStatuses(want string) *ran {
	r.Helper()
	if got := r.statuses(); got != want {
		r.Fatalf("got %s, want %s\n%s", got, want, r.stderr)
	}
	return r
}

func (e *estate) wantSpent(cents int64) {
	e.Helper()
	wallet, err := e.fleet.Balance(events.AgentAccount("bob"))
	if e.check(err); wallet.Available != credit-cents || wallet.Held != 0 {
		e.Fatalf("bob has %+v, and should have spent %d", wallet, cents)
	}
}

// holding counts the devices in whose folder a file is.
func (e *estate) holding(file string) int {
	paths, _ := filepath.Glob(filepath.Join(e.work, "*", file))
	return len(paths)
}
