package direct

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

func (w *world) deviceFile(name string) string {
	return filepath.Join(w.home.Dir, "devices", deviceName, name)
}

// wantNoService fails unless the daemon refuses to start, for want of its record of the host.
func (w *world) wantNoService() {
	w.Helper()
	device := &rig.Device{Home: w.home, Name: deviceName, Address: "127.0.0.1:0"}
	if _, err := fleet.LoadMembership(identity.Home(w.home.Dir), identity.Device, deviceName); err == nil {
		device.Address = "none"
	}
	if device.Start() == nil {
		w.check(device.Stop())
		w.Fatal("the device is served with no record of its host")
	}
	w.holds(device.Log(), "runs commands over SSH")
}

func TestADirectHostNeverBecomesLocal(t *testing.T) {
	w := newWorld(t)
	w.init(0, "", append(w.startSSHD(rig.SSHDOptions{}).InitFlags(), "--preset", "open")...)
	for _, damaged := range []string{"", "{", "{}"} {
		w.write(w.deviceFile("ssh.json"), damaged)
		w.wantNoService()
	}
	w.check(os.Remove(w.deviceFile("ssh.json")))
	w.check(os.RemoveAll(w.deviceFile("vault")))
	w.wantNoService()
}

func TestABackupBringsBackTheHostItsPinAndItsVault(t *testing.T) {
	w := newWorld(t)
	host := w.startSSHD(rig.SSHDOptions{})
	w.init(0, "", append(host.InitFlags()[:4:4], "--host-key", fingerprint(host.HostKey))...)
	w.try(0, "secret\n", "backup", deviceName, w.path("backup"), "--passphrase-file", "-")
	w.home.Dir = t.TempDir()
	w.try(0, "secret\n", "restore", w.path("backup"), "--passphrase-file", "-")
	w.serveExisting()
	w.prints(line("echo ~"), host.Path("home")+"\n")
}

func TestOneDaemonServesADirectHostInAFleetBesideALoneOne(t *testing.T) {
	w := newWorld(t)
	host := w.startSSHD(rig.SSHDOptions{})
	hub, err := rig.StartFleet(binary, t.TempDir(), 1)
	w.check(err)
	defer func() { w.check(hub.Stop()) }()
	token, err := hub.Token(fleet.Terms{Role: identity.Device, Name: deviceName})
	w.check(err)
	flags := append(host.InitFlags(), "--preset", "open")
	w.holds(w.try(255, "", append([]string{"init-device", "--hub", token.Text()}, flags...)...), "needs a NAME")
	w.init(255, "", append([]string{"--hub", "no-token"}, flags...)...)
	w.init(0, "", append([]string{"--hub", token.Text()}, flags...)...)
	w.operate(append([]string{"init-device", "lone"}, flags...)...)
	w.holds(w.try(255, "", "device-serve", "lone:0", deviceName+":0"), "opens no port")

	log, err := os.Create(w.path("log"))
	w.check(err)
	defer log.Close()
	daemon := w.home.Command("device-serve", deviceName, "lone", "--listen", "127.0.0.1:0")
	daemon.Stderr = log
	w.check(daemon.Start())
	defer func() { _ = daemon.Process.Kill() }()
	w.eventually("both are ready", func() bool { return strings.Count(w.read("log"), "msg=ready") == 2 })
	caller := hub.Home("caller")
	w.check(hub.Agent(caller, "agent", deviceName, 0))
	printed, err := caller.Run("exec", deviceName, "pwd")
	w.check(err)
	w.holds(printed, host.Path("home"))
	w.operate("device-stop", deviceName)
	w.operate("device-stop", "lone")
	w.check(daemon.Wait())

	// A restore from the hub needs none of these.
	for _, entry := range []string{"ssh.json", "vault", "store", "cache"} {
		w.check(os.RemoveAll(w.deviceFile(entry)))
	}
	w.operate("restore", "--from-hub", deviceName)
	w.wantNoService()
}

func TestAReplayKnowsAHomeThatOnlyTheDaemonHasSeen(t *testing.T) {
	w := newWorld(t)
	host := w.startSSHD(rig.SSHDOptions{})
	config := w.write(w.path("config"), "")
	w.holds(w.init(0, "", "--ssh", rig.SSHUser+"@"+host.Address, "--ssh-config", config, "--host-key", fingerprint(host.HostKey)), "cannot log in yet")
	w.write(config, "IdentityFile "+host.Path("key"))
	w.serveExisting()
	w.setPolicy("allow_commands: ['echo *']\nfiles: {read: ['~']}\n")
	w.prints(file(events.FileOp{Verb: events.FileRead, Path: w.write(host.Path("home/note"), "mine")}), "mine")
	w.holds(w.operate("audit", deviceName, "--replay"), " 0 in doubt")
}
