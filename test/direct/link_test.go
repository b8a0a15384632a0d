package direct

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/test/rig"
)

func TestALostLinkIsUnknownAndNeverRunAgain(t *testing.T) {
	w := newWorld(t)
	link := w.serveThroughRelay(rig.SSHDOptions{})
	request := client.Request{ID: "once", Action: line(escapee + "echo $$ >>pids; echo x >>runs; sleep 60")}
	call := w.agent.Start(request)
	w.awaitFile("runs")
	link.cut()
	result, err := call.Wait(w.Context())
	w.check(err)
	w.holds(w.want(result, events.Unknown, 255, "").Notes[0], "SSH session was lost")
	w.awaitGone("pids")
	w.prints(argv("echo", "back"), "back\n")
	again, err := w.agent.Do(w.Context(), request)
	w.check(err)
	if !again.Replayed || again.Cost != 0 || w.read("runs") != "x\n" {
		t.Errorf("sent again, it gave %+v and left %q", again, w.read("runs"))
	}
}

func TestASilentLinkFailsPromptlyAndRecovers(t *testing.T) {
	w := newWorld(t)
	link := w.serveThroughRelay(rig.SSHDOptions{})
	defer link.stalled.Store(false)
	began := time.Now()
	call := w.agent.Start(client.Request{Action: events.Action{Line: "echo $$ >pids; sleep 60", Timeout: 2000}})
	w.awaitFile("pids")
	link.stalled.Store(true)
	result, err := call.Wait(w.Context())
	w.check(err)
	w.want(result, events.Unknown, 255, "")
	w.refuses(events.Action{Line: "echo >ran", Timeout: 500}, events.CodeUnreachable)
	w.setPolicy(login + "enabled: false\n")
	w.refuses(argv("true"), events.CodeDisabled)
	w.setPolicy(login)
	if took := time.Since(began); took > 15*time.Second {
		t.Errorf("three calls took %v", took)
	}
	link.stalled.Store(false)
	w.prints(line("test ! -e ran"), "")
	w.awaitGone("pids")
}

func TestAJobOutlivesTheConnection(t *testing.T) {
	w := newWorld(t)
	link := w.serveThroughRelay(rig.SSHDOptions{})
	finishing := w.do(job("echo one; echo >ready; " + awaitGo + "echo two; echo >done; exit 5"))
	cancelled := w.do(job("echo $$ >pids; sleep 60"))
	w.awaitFile("ready")
	w.awaitFile("pids")
	link.barred.Store(true)
	link.cut()
	w.write(w.path("go"), "")
	w.awaitFile("done")
	result, err := w.agent.CancelJob(w.Context(), deviceName, cancelled.ID)
	w.check(err)
	w.want(result, events.Unknown, 255, "")

	link.barred.Store(false)
	w.want(w.wait(finishing.ID), events.Exited, 5, "one\ntwo\n")
	w.awaitGone("pids")
	w.awaitNoJobs()
}

func (w *world) awaitNoJobs() {
	secret, err := identity.Home(w.home.Dir).Load(identity.Device, deviceName)
	w.check(err)
	w.eventually("no job's folder is left", func() bool {
		left, _ := filepath.Glob(fmt.Sprintf("/tmp/qalsh-jobs-%d/%s.*", os.Getuid(), secret.SignKey().Fingerprint()))
		return len(left) == 0
	})
}

func TestACrashStopsWhatRuns(t *testing.T) {
	w := newWorld(t)
	w.serve(login, w.startSSHD(rig.SSHDOptions{}).InitFlags()...)
	started := w.do(job("echo $$ >job; sleep 60"))
	w.agent.Start(client.Request{Action: line("echo $$ >command; sleep 60")})
	w.awaitFile("job")
	w.awaitFile("command")
	w.device.Kill()
	w.awaitGone("command")
	w.check(w.device.Start())
	w.want(w.wait(started.ID), events.Unknown, 255, "")
	w.awaitGone("job")
	w.awaitNoJobs()
}

func TestAHostThatIsDownRefusesAndComesBack(t *testing.T) {
	w := newWorld(t)
	w.serve(login, w.startSSHD(rig.SSHDOptions{}).InitFlags()...)
	w.check(w.device.Stop())
	w.check(w.sshd.Stop())
	w.check(w.device.Start())
	w.holds(w.refuses(line("echo >ran"), events.CodeUnreachable).Message, "connection refused")
	w.refuses(file(events.FileOp{Verb: events.FileWrite, Path: w.path("ran")}), events.CodeUnreachable)
	w.check(w.sshd.Start())
	w.prints(line("test ! -e ran"), "")
}

func TestSessionsArePooledWithinMaxSessions(t *testing.T) {
	for _, most := range []int{1, 3} {
		t.Run(fmt.Sprint(most), func(t *testing.T) {
			w := newWorld(t)
			link := w.serveThroughRelay(rig.SSHDOptions{Config: fmt.Sprint("MaxSessions ", most)})
			const atOnce = 6
			var calls []*client.Call
			for range atOnce {
				calls = append(calls, w.agent.Start(client.Request{Action: line("echo >>here; " + awaitGo + "echo done")}))
			}
			w.eventually("all run at once", func() bool { return len(w.read("here")) == atOnce })
			w.prints(file(events.FileOp{Verb: events.FileWrite, Path: w.path("go")}), "")
			for _, call := range calls {
				result, err := call.Wait(w.Context())
				w.check(err)
				w.want(result, events.Exited, 0, "done\n")
			}
			opened := link.accepted.Load()
			if opened > int64(3+atOnce/most) { // init-device's, SFTP's, and one to spare
				t.Errorf("it made %d connections", opened)
			}
			for range 20 {
				w.prints(argv("true"), "")
			}
			if now := link.accepted.Load(); now != opened {
				t.Errorf("calls one at a time took the connections from %d to %d", opened, now)
			}
		})
	}
}

func TestThePolicyIsTheHosts(t *testing.T) {
	w := newWorld(t)
	w.serve("allow_commands: ['*']\n", w.startSSHD(rig.SSHDOptions{}).InitFlags()...)
	enforced := strings.Join(w.prints(line("echo $(echo ~) $USER"), w.sshd.Path("home")+" "+rig.SSHUser+"\n").Enforced, " ")
	for _, part := range []string{"runner=ssh", "run_as=" + rig.SSHUser, "hidden=none", "not_enforced=sandbox"} {
		w.holds(enforced, part)
	}

	w.write(w.sshd.Path("home/note"), "mine")
	w.setPolicy("allow_commands: ['echo *']\nallow_env: [V]\nfiles: {write: ['~']}\n")
	w.prints(file(events.FileOp{Verb: events.FileRead, Path: "~/note"}), "mine")
	w.refuses(line("echo a; echo ~/*"), events.CodeSyntax)
	w.refuses(line("echo a; echo b >~/m"), events.CodeSyntax)
	w.want(w.do(line("V='*'; echo $V")), events.Stopped, 126, "")

	for policy, word := range map[string]string{"run_as: nobody\n": "run_as", "sandbox: strict\n": "strict sandbox", "network: none\n": "network"} {
		w.setPolicy("allow_commands: ['echo *']\n" + policy)
		w.refuses(argv("echo", "a"), events.CodePolicyInvalid)
		if _, err := w.home.Run("policy", "check", deviceName); err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("checking %q gave %v", policy, err)
		}
	}
	w.operate("policy", "preset", deviceName, "open")
	w.prints(line("pwd"), w.sshd.Path("home")+"\n")
}

func TestOneDaemonServesManyHosts(t *testing.T) {
	w := newWorld(t)
	hosts := map[string]*rig.SSHD{"web1": w.startSSHD(rig.SSHDOptions{}), "web2": w.startSSHD(rig.SSHDOptions{})}
	for name, server := range hosts {
		w.operate(append([]string{"init-device", name, "--preset", "open"}, server.InitFlags()...)...)
	}
	log, err := os.Create(w.path("log"))
	w.check(err)
	defer log.Close()
	daemon := w.home.Command("device-serve", "web1", "web2", "--listen", "127.0.0.1:0")
	daemon.Stderr = log
	w.check(daemon.Start())
	defer func() { _ = daemon.Process.Kill() }()
	w.eventually("both are ready", func() bool { return strings.Count(w.read("log"), "msg=ready") == 2 })
	for name, server := range hosts {
		w.check((&rig.Device{Home: w.home, Name: name}).Pair(w.home, "agent"))
		w.holds(w.operate("exec", name, "pwd"), server.Path("home"))
		w.operate("device-stop", name)
	}
	w.check(daemon.Wait())
}
