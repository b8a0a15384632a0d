package runner

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"qalsh/runner/sandbox"
)

func TestHiddenPathsAreOutOfReach(t *testing.T) {
	for _, mode := range []sandbox.Mode{sandbox.Auto, sandbox.Strict} {
		t.Run(string(mode), func(t *testing.T) {
			d := newDevice(t, mode)
			policy, chats := d.work+"/conf/policy.yaml", d.work+"/conf/chats"
			writeFile(t, policy, "SECRET", 0o644)
			writeFile(t, d.work+"/conf/other", "plain", 0o644)
			must(t, os.Symlink(d.home, d.base+"/alias"))
			must(t, os.Symlink(policy, d.home+"/policy.yaml"))
			d.Hidden, d.Read = []string{d.home, d.base + "/alias/key", d.home + "/policy.yaml", chats}, []string{d.base}
			enforced := d.enforced()
			key, daemon := d.home+"/key", "/proc/"+strconv.Itoa(os.Getpid())
			d.denied("cat "+key, "cat "+policy, "echo x >"+policy, "rm "+policy, "touch "+d.home+"/new", "mv "+d.home+" moved",
				"ln "+key+" copy", "umount "+d.home+"; cat "+key, "unshare -Urm sh -c 'umount "+d.home+"; cat "+key+"'",
				"cat "+daemon+"/root"+key, "cat "+daemon+"/environ", "readlink "+daemon+"/fd/0", ": <"+daemon+"/mem",
				"cat /proc/$PPID/environ", "readlink /proc/$PPID/fd/0", ": </proc/$PPID/mem")
			if !strings.Contains(enforced, "signals=open") {
				d.denied(fmt.Sprint("kill -0 ", os.Getpid()), fmt.Sprint("kill -0 ", d.workers[0].keeper.Pid))
			}
			if got := d.output("cat conf/other; id -u; ls " + d.base + " >/dev/null; cat " + daemon + "/comm >/dev/null"); got != fmt.Sprint("plain", os.Geteuid()) {
				t.Errorf("the machine does not look ordinary: %q", got)
			}

			// An editor replaces the policy, and the chat store comes into being.
			writeFile(t, policy+".new", "SECRET", 0o644)
			must(t, os.Rename(policy+".new", policy))
			d.denied("cat " + policy)
			writeFile(t, chats+"/state", "SECRET", 0o600)
			d.denied("cat " + chats + "/state")
			if mode == sandbox.Strict {
				d.denied("mv conf elsewhere")
			}
		})
	}
}

func TestRootCannotOpenADisk(t *testing.T) {
	needRoot(t)
	if got := newDevice(t, sandbox.Auto).output(`for f in /dev/*; do [ -b $f ] && [ -r $f ] && echo $f; done; true`); got != "" {
		t.Errorf("these can be opened: %s", got)
	}
}

func TestOffHidesNothing(t *testing.T) {
	d := newDevice(t, sandbox.Off)
	wantIn(t, d.enforced(), "sandbox=off", "hidden=none")
	wantIn(t, d.output("cat "+d.home+"/key"), "SECRET")
}

func TestWhatCannotBeEnforcedIsRefused(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	cases := map[string]Confinement{
		"run_as names no user":  {RunAs: "no-such-user"},
		"needs sandbox: strict": {Network: sandbox.None},
		"not one of auto":       {Sandbox: "loose"},
		"not one of any":        {Network: "some"},
	}
	if os.Geteuid() != 0 {
		cases["only root"] = Confinement{RunAs: "root"}
	}
	for want, confinement := range cases {
		_, err := d.Run(t.Context(), Task{Confinement: confinement, Path: testPath, Argv: []string{"true"}}, Streams{})
		wantIn(t, fmt.Sprint(err), want)
	}
}

func TestRunAsAnotherUser(t *testing.T) {
	needRoot(t)
	d := newDevice(t, sandbox.Auto)
	d.RunAs = "nobody"
	wantIn(t, d.enforced(), "run_as=nobody", "hidden=permissions")
	want, err := exec.Command("id", "nobody").Output()
	must(t, err)
	wantIn(t, d.output("id; cat /proc/self/status >/dev/stdout"), string(want), "NoNewPrivs:\t0", "CapPrm:\t0000000000000000")
	d.denied("cat "+d.home+"/key", "cat /proc/$PPID/environ", fmt.Sprint("kill -0 ", os.Getpid()))

	writeFile(t, d.base+"/policy.yaml", "SECRET", 0o644)
	d.Hidden = append(d.Hidden, d.base+"/policy.yaml")
	wantIn(t, d.enforced(), "hidden=mount-namespace")
	d.denied("cat " + d.base + "/policy.yaml")

	d.Sandbox = sandbox.Strict
	d.enforced()
	wantIn(t, d.output(`id; touch made "$HOME/a" "$TMPDIR/a"; cat /proc/self/status`), string(want), "CapPrm:\t0000000000000000")
}

// inPrivateMounts gives a daemon a mount namespace, so that its prelude changes nothing of the machine's.
func inPrivateMounts(t *testing.T, daemon *exec.Cmd) string {
	t.Helper()
	needRoot(t)
	if exec.Command("unshare", "-m", "true").Run() != nil {
		t.Skip("needs mount namespaces")
	}
	daemon.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	output, err := daemon.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return string(output)
}

func TestSudoWorksForAnotherUser(t *testing.T) {
	needRoot(t)
	needProgram(t, "sudo")
	d := newDevice(t, sandbox.Auto)
	d.RunAs = "nobody"
	writeFile(t, d.base+"/sudoers", "Defaults !fqdn, !syslog, !pam_session\nnobody ALL=(ALL) NOPASSWD: ALL\n", 0o440)
	script := `echo uid $(sudo -n id -u); sudo -n sh -c 'setsid sleep 5 & echo $! >root'`
	wantIn(t, inPrivateMounts(t, daemonCommand(t, d, "mount --bind "+d.base+"/sudoers /etc/sudoers || exit;", script)), "uid 0\n")
	if strings.Contains(d.enforced(), "kill=cgroup") && alive(d.pidIn("root")) {
		t.Error("what sudo left running was not stopped")
	}
}

func TestLaterMountsAreSeen(t *testing.T) {
	d := newDevice(t, sandbox.Auto)
	prelude := fmt.Sprintf(`cd %s && mkdir disk && mount --make-rshared / || exit
		(until [ -e started ]; do sleep 0.01; done; mount -t tmpfs later disk && echo seen >disk/file; touch mounted) &`, d.work)
	wantIn(t, inPrivateMounts(t, daemonCommand(t, d, prelude, "touch started; until [ -e mounted ]; do sleep 0.01; done; cat disk/file")), "seen")
}

func TestSudoInASandboxGetsANote(t *testing.T) {
	needProgram(t, "sudo")
	d := newDevice(t, sandbox.Strict)
	d.enforced()
	wantIn(t, strings.Join(d.sh("sudo -n true").Notes, "\n"), "sudo cannot work", "run_as")
}

func TestStrictHoldsCommandsToTheirRoots(t *testing.T) {
	d := newDevice(t, sandbox.Strict)
	docs, outside := d.base+"/docs", d.base+"/outside"
	writeFile(t, docs+"/page", "page", 0o644)
	writeFile(t, outside+"/file", "SECRET", 0o644)
	must(t, os.Symlink(docs, d.base+"/current"))
	must(t, os.Symlink(outside, d.work+"/planted"))
	d.Read, d.Path = []string{d.base + "/current", d.work + "/planted", d.base + "/later"}, d.work+"/planted:"+testPath
	wantIn(t, d.enforced(), "sandbox=strict", "network=any")
	d.denied("cat "+outside+"/file", "cat planted/file", "touch "+d.base+"/new", "test -w /", "test -w /usr", "touch "+docs+"/new",
		"chmod 600 "+docs+"/page", ": </etc/shadow", "test -w /proc/sys/kernel/core_pattern", "ls /var/log", "mknod disk b 7 0")
	wantIn(t, d.output(`set -e; cat `+d.base+`/current/page; mkdir -p a b; echo x >a/f; ln a/f b/g; mv a b
		touch /tmp/own /dev/shm/own "$TMPDIR/own" "$XDG_CACHE_HOME/own" ~/own; head -c1 /dev/urandom >/dev/null; : </dev/ptmx
		cat /etc/passwd /proc/self/status >/dev/stdout`), "page", "CapPrm:\t0000000000000000", "NoNewPrivs:\t1")
	if _, err := os.Stat(d.work + "/b/a/f"); err != nil {
		t.Error(err)
	}
	writeFile(t, d.base+"/later/file", "", 0o644)
	d.output("cat " + d.base + "/later/file ~/own")

	d.Read = []string{"/"}
	d.output("cat " + outside + "/file")
	d.denied("cat "+d.home+"/key", ": </etc/shadow", "touch "+outside+"/new")

	must(t, os.Symlink(d.home, d.work+"/home"))
	d.Hidden = []string{d.work + "/home"}
	_, err := d.Prepare(d.Confinement)
	wantIn(t, fmt.Sprint(err), "a link that commands could replace")
}

// dial is a program for the sandbox. It connects to an address, or with none to a listener of its own.
func dial() error {
	if os.Args[2] == "" {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		os.Args[2] = listener.Addr().String()
	}
	_, err := net.Dial(os.Args[1], os.Args[2])
	return err
}

func TestStrictNetworks(t *testing.T) {
	needProgram(t, "bash")
	d := newDevice(t, sandbox.Strict)
	self, err := os.Executable()
	must(t, err)
	d.Read = []string{self}
	listen := func(network, address string) string {
		listener, err := net.Listen(network, address)
		must(t, err)
		t.Cleanup(func() { listener.Close() })
		return network + " " + listener.Addr().String()
	}
	reaches := func(target string) bool {
		return d.sh("bash -c 'exec -a test-dial "+self+" "+target+"'").Exit.Code == 0
	}
	machine, own := listen("tcp", "127.0.0.1:0"), `tcp ""`
	sockets := []string{listen("unix", d.base+"/s"), listen("unix", fmt.Sprint("@qalsh-test-", os.Getpid()))}
	if strings.Contains(d.enforced(), "sockets=landlock") {
		sockets = append(sockets, listen("unix", d.work+"/s"))
	}
	for _, socket := range sockets {
		if reaches(socket) {
			t.Errorf("%s is a way out", socket)
		}
	}
	for network, want := range map[sandbox.Network][2]bool{sandbox.Any: {true, true}, sandbox.Loopback: {false, true}, sandbox.None: {false, false}} {
		d.Network = network
		wantIn(t, d.enforced(), "network="+string(network))
		if got := [2]bool{reaches(machine), reaches(own)}; got != want {
			t.Errorf("network %s: reaches the machine and itself: %v, want %v", network, got, want)
		}
	}
}
