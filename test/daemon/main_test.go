// Package daemon tests real daemons, over TCP, through the Go client and the bare channel.
package daemon

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/stages/chats"
	"qalsh/test/rig"
)

var binary string

func TestMain(m *testing.M) {
	rig.WithBinary(func(built string) {
		binary = built
		m.Run()
	})
}

const (
	deviceName = "box"
	credit     = 500
	// anything admits every program, so that a test can make a command do what it needs.
	anything = "sandbox: off\nallow_commands: ['*']\ncost_cents: 1\n"
)

// world is a device and, in another home, an agent with credit on it.
type world struct {
	*testing.T
	device *rig.Device
	home   rig.Home
	agent  *client.Client
	work   string // the device's workdir, and its one file root
}

func newWorld(t *testing.T, policy string) *world {
	t.Helper()
	t.Parallel()
	w := &world{T: t, work: t.TempDir(), home: rig.Home{Binary: binary, Dir: t.TempDir()}}
	var err error
	w.device, err = rig.Home{Binary: binary, Dir: t.TempDir()}.Serve(deviceName, w.rooted(policy))
	w.check(err)
	t.Cleanup(func() {
		w.check(w.device.Stop())
		// Whatever a test did to the device, its log must still verify.
		_, err := w.device.Run("audit", "--verify")
		w.check(err)
		w.loseChats()
	})
	w.agent = w.pair("agent")
	return w
}

func (w *world) rooted(policy string) string {
	return fmt.Sprintf("workdir: %[1]q\nfiles: {write: [%[1]q]}\n%s", w.work, policy)
}

func (w *world) setPolicy(policy string) { w.check(w.device.SetPolicy(w.rooted(policy))) }

func (w *world) pair(name string, inviteFlags ...string) *client.Client {
	w.Helper()
	w.check(w.device.Pair(w.home, name, append(inviteFlags, "--credit", fmt.Sprint(credit))...))
	agent, err := w.home.Client(name)
	w.check(err)
	w.Cleanup(func() { agent.Close() })
	return agent
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// operate runs an operator's command on the device.
func (w *world) operate(args ...string) string {
	w.Helper()
	output, err := w.device.Run(args...)
	w.check(err)
	return output
}

func (w *world) restart() {
	w.Helper()
	w.check(w.device.Stop())
	w.check(w.device.Start())
}

func (w *world) crash() {
	w.Helper()
	w.device.Kill()
	w.check(w.device.Start())
}

// loseChats does to chat state what a reboot does.
func (w *world) loseChats() {
	secret, err := identity.Home(w.device.Dir).Load(identity.Device, deviceName)
	w.check(err)
	w.check(os.RemoveAll(chats.Open(secret).Dir()))
}

func argv(words ...string) events.Action { return events.Action{Argv: words} }

// script is a line that runs a script in /bin/sh, for what the checked shell cannot do.
func script(text string) events.Action { return events.Action{Line: "sh -c '" + text + "'"} }

func (w *world) do(id string, action events.Action) *events.Result {
	w.Helper()
	result, err := w.agent.Do(w.Context(), client.Request{ID: id, Action: action})
	w.check(err)
	return result
}

func (w *world) start(id string, action events.Action) *client.Call {
	return w.agent.Start(client.Request{ID: id, Action: action})
}

func (w *world) finish(call *client.Call) *events.Result {
	w.Helper()
	result, err := call.Wait(w.Context())
	w.check(err)
	return result
}

func (w *world) want(result *events.Result, status events.Status, stdout string) {
	w.Helper()
	if result.Status != status || result.Stdout != stdout || result.Anchor == nil {
		w.Fatalf("got %s with %.200q (stderr %.200q, %v, notes %q, anchor %v), want %s with %q and a receipt",
			result.Status, result.Stdout, result.Stderr, result.Refusal, result.Notes, result.Anchor, status, stdout)
	}
}

func (w *world) wantRefusal(result *events.Result, code events.Code) {
	w.Helper()
	w.want(result, events.Refused, "")
	if result.Refusal.Code != code || result.Cost != 0 {
		w.Fatalf("got %s (%v) at %d cents, want %s for nothing", result.Refusal.Code, result.Refusal, result.Cost, code)
	}
}

func (w *world) wantSpent(spent, held int64) {
	w.Helper()
	book, err := w.agent.Wallet(w.Context(), deviceName, 0)
	w.check(err)
	if book.Available != credit-spent-held || book.Held != held {
		w.Fatalf("the wallet has %d available and %d held, want %d and %d", book.Available, book.Held, credit-spent-held, held)
	}
}

// read returns a file in the workdir, or "" if it is not there.
func (w *world) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(w.work, name))
	return string(content)
}

func (w *world) write(name, content string) {
	w.check(os.WriteFile(filepath.Join(w.work, name), []byte(content), 0o600))
}

func (w *world) wantAbsent(name string) {
	w.Helper()
	if _, err := os.Lstat(filepath.Join(w.work, name)); err == nil {
		w.Fatalf("%s exists, so a command ran that must not have", name)
	}
}

// blocker is a command that notes its process id in NAME, and runs until NAME.go exists.
func blocker(name string) events.Action {
	return script(fmt.Sprintf("echo $$ >> %[1]s; until test -e %[1]s.go; do sleep 0.02; done; echo done", name))
}

// awaitBlocker returns the process id of a blocker, once it runs.
func (w *world) awaitBlocker(name string) string {
	w.Helper()
	w.eventually(name+" starts", func() bool { return w.read(name) != "" })
	return strings.TrimSpace(w.read(name))
}

func (w *world) awaitGone(pid string) {
	w.Helper()
	w.eventually("process "+pid+" is gone", func() bool {
		stat, err := os.ReadFile("/proc/" + pid + "/stat")
		return err != nil || strings.Contains(string(stat), ") Z ")
	})
}

func (w *world) awaitParked(id string) {
	w.Helper()
	w.eventually(id+" parks", func() bool { return strings.Contains(w.operate("approve", "--list", "--json"), `"`+id+`"`) })
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("waited in vain until %s; the daemon said:\n%s", what, w.device.Log())
		}
	}
}

// wantNowhere fails if text is in any file under the folders.
func (w *world) wantNowhere(text string, dirs ...string) {
	w.Helper()
	for _, dir := range dirs {
		w.check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() {
				if content, _ := os.ReadFile(path); strings.Contains(string(content), text) {
					w.Errorf("%s holds %q in the clear", path, text)
				}
			}
			return err
		}))
	}
}
