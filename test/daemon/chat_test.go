package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qalsh/bus/client"
	"qalsh/events"
)

func inChat(chat, line string) events.Action { return events.Action{Chat: chat, Line: line} }

func TestAChatKeepsItsOwnStateAndNoSecretReachesADisk(t *testing.T) {
	for _, shell := range []string{"checked", "login"} {
		t.Run(shell, func(t *testing.T) {
			w := newWorld(t, anything+"shell: "+shell+"\n")
			first := w.do("", inChat("a", "mkdir sub && cd sub; export V='hunter2 \"x\"\ny'; false"))
			w.want(first, events.Exited, "")
			w.crash()

			const show = `pwd; printf %s "$V" | tr a-z A-Z`
			again, other := w.do("", inChat("a", show)), w.do("", inChat("b", show))
			w.want(again, events.Exited, w.work+"/sub\nHUNTER2 \"X\"\nY")
			w.want(other, events.Exited, w.work+"\n")
			stranger, err := w.pair("other").Do(t.Context(), client.Request{Action: inChat("a", show)})
			w.check(err)
			w.want(stranger, events.Exited, w.work+"\n")
			if !*first.FreshShell || *again.FreshShell || !*other.FreshShell || again.Cwd != w.work+"/sub" {
				t.Errorf("fresh: %v, %v, %v; cwd %s", *first.FreshShell, *again.FreshShell, *other.FreshShell, again.Cwd)
			}

			w.wantNowhere("hunter2", w.device.Dir, w.home.Dir)
			if shown := w.operate("audit", "--json") + w.operate("audit", "--events") + w.device.Log(); strings.Contains(shown, "hunter2") {
				t.Errorf("the audit shows the secret:\n%s", shown)
			}
		})
	}
}

func TestAChatThatCannotBeRestoredRunsNothingAndRecovers(t *testing.T) {
	for name, upset := range map[string]func(*world){
		"state lost":      (*world).loseChats,
		"directory gone":  func(w *world) { w.check(os.Remove(filepath.Join(w.work, "sub"))) },
		"policy narrowed": func(w *world) { w.setPolicy(anything + "allow_env: [TZ]\n") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, anything)
			w.want(w.do("", inChat("a", "mkdir sub && cd sub; export V=1")), events.Exited, "")
			upset(w)
			w.wantRefusal(w.do("", inChat("a", "touch mark")), events.CodeChatLost)
			w.wantAbsent("mark")
			w.want(w.do("", inChat("a", "pwd")), events.Exited, w.work+"\n")
		})
	}
}

func TestResumingAnUnknownChatRunsNothing(t *testing.T) {
	w := newWorld(t, anything)
	w.wantRefusal(w.do("", events.Action{Chat: "never", Resume: true, Line: "touch mark"}), events.CodeChatUnknown)
	w.wantAbsent("mark")
}

func TestCallsInOneChatKeepTheirOrderAcrossConnections(t *testing.T) {
	w := newWorld(t, anything)
	first := w.start("", inChat("a", blocker("run").Line+"; export V=set"))
	w.awaitBlocker("run")
	second, err := w.home.Client("agent")
	w.check(err)
	defer second.Close()
	next := second.Start(client.Request{Action: inChat("a", "echo $V")})
	hasty, err := w.home.Run("sh", "--json", "--chat", "a", "--timeout", "0.2", deviceName, "touch mark")
	if err == nil || !strings.Contains(hasty, `"busy"`) {
		t.Errorf("a call that could not wait gave %s, %v", hasty, err)
	}
	w.write("run.go", "")
	w.want(w.finish(first), events.Exited, "done\n")
	w.want(w.finish(next), events.Exited, "set\n")
	w.wantAbsent("mark")
}
