// Package mcp tests `qalsh mcp`, the real binary in front of real daemons, with the official SDKs as its clients.
package mcp

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"qalsh/bus/client"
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
	agentName = "agent"
	// anything admits every program but one, so that a test can make a command do what it needs.
	anything = "sandbox: off\nallow_commands: ['*']\ndeny_commands: ['touch *']\ncost_cents: 1\n"
	patience = time.Minute
)

// world is an agent's home and, unless it is bare, a device "box" in another.
type world struct {
	*testing.T
	home rig.Home
	box  *rig.Device
	work string // the workdir of every device, and its one file root
}

func bareWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{T: t, work: t.TempDir(), home: rig.Home{Binary: binary, Dir: filepath.Join(t.TempDir(), "home")}}
	t.Cleanup(func() { w.stopDevices(w.home) })
	return w
}

func newWorld(t *testing.T, policy string) *world {
	t.Helper()
	w := bareWorld(t)
	w.box = w.addDevice("box", policy)
	return w
}

func (w *world) addDevice(name, policy string) *rig.Device {
	w.Helper()
	device, err := rig.Home{Binary: binary, Dir: w.TempDir()}.Serve(name, w.rooted(policy))
	w.check(err)
	w.Cleanup(func() {
		w.check(device.Stop())
		w.stopDevices(device.Home)
	})
	w.check(device.Pair(w.home, agentName, "--credit", "500"))
	return device
}

func (w *world) rooted(policy string) string {
	return fmt.Sprintf("workdir: %[1]q\nfiles: {write: [%[1]q]}\n%s", w.work, policy)
}

// stopDevices leaves no daemon of a home running, and none of its chats in shared memory.
func (w *world) stopDevices(home rig.Home) {
	names, _ := identity.Home(home.Dir).Names(identity.Device)
	for _, name := range names {
		_, err := home.Run("device-stop", name)
		w.check(err)
		secret, err := identity.Home(home.Dir).Load(identity.Device, name)
		w.check(err)
		w.check(os.RemoveAll(chats.Open(secret).Dir()))
	}
}

func (w *world) setSettings(settings string) {
	w.check(identity.WriteFile(client.SettingsPath(identity.Home(w.home.Dir), agentName), []byte(settings)))
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) operate(args ...string) string {
	w.Helper()
	output, err := w.box.Run(args...)
	w.check(err)
	return output
}

func (w *world) path(name string) string { return filepath.Join(w.work, name) }

// read returns a file in the workdir, or "" if it is not there.
func (w *world) read(name string) string {
	content, _ := os.ReadFile(w.path(name))
	return string(content)
}

func (w *world) write(name, content string) {
	w.check(os.WriteFile(w.path(name), []byte(content), 0o600))
}

func (w *world) wantFile(name, content string) {
	w.Helper()
	if got := w.read(name); got != content {
		w.Fatalf("%s holds %q, want %q", name, got, content)
	}
}

func (w *world) wantIn(text string, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			w.Fatalf("%q is missing from:\n%.3000s", part, text)
		}
	}
}

// blocker is a line that prints "one", notes its process id in NAME, and once NAME.go exists prints "two" and exits 5.
func blocker(name string) string {
	return fmt.Sprintf("sh -c 'echo one; echo $$ >> %[1]s; until test -e %[1]s.go; do sleep 0.05; done; echo two; exit 5'", name)
}

// awaitBlocker returns the process id of a blocker, once it runs.
func (w *world) awaitBlocker(name string) string {
	w.Helper()
	w.eventually(name+" starts", func() bool { return w.read(name) != "" })
	return strings.TrimSpace(w.read(name))
}

func (w *world) unblock(name string) { w.write(name+".go", "") }

func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func (w *world) awaitGone(pid string) {
	w.Helper()
	w.eventually("process "+pid+" is gone", func() bool { return !alive(pid) })
}

func (w *world) eventually(what string, holds func() bool) {
	w.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			w.Fatalf("waited in vain until %s", what)
		}
	}
}

func receive[T any](w *world, from <-chan T, what string) T {
	w.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		w.Fatalf("waited in vain for %s", what)
		panic("unreachable")
	}
}
