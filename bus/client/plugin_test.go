package client

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"qalsh/events"
)

// plugin installs a shell script, which runs once for each question with $q and $seq set.
func (w *world) plugin(hook string, seconds int, body string) *Client {
	script := `echo started >>starts; while read -r q; do seq=${q#*:}; seq=${seq%%,*}; ` + body + "; done"
	check(w.t, os.WriteFile(filepath.Join(string(w.home), "agents", "plugin.sh"), []byte(script), 0o600))
	w.settings(fmt.Sprintf("middleware: [{plugin: [sh, plugin.sh], hooks: %s, timeout_s: %d}]", hook, seconds))
	return w.open()
}

func (w *world) pluginStarts() int {
	return strings.Count(string(must(os.ReadFile(filepath.Join(string(w.home), "agents", "starts")))), "\n")
}

func TestTheDocumentedPlugin(t *testing.T) {
	if _, err := exec.LookPath("python3"); err != nil && os.Getenv("CI") == "" {
		t.Skip("python3 is not installed")
	}
	w := newWorld(t)
	source := must(os.ReadFile("testdata/guard.py"))
	if !strings.Contains(string(must(os.ReadFile("../../docs/middleware.md"))), string(source)) {
		t.Error("docs/middleware.md does not show testdata/guard.py")
	}
	check(t, os.WriteFile(filepath.Join(string(w.home), "agents", "guard.py"), source, 0o600))
	w.settings("middleware:\n  - plugin: [python3, guard.py]\n    timeout_s: 60\n")
	c := w.open()
	if result := do(t, c, inChat("a", "mail ann@example.org"), events.Exited); result.Stdout != "mail [address]\n" || !result.Redacted {
		t.Errorf("got %+v", result)
	}
	refusedHere(t, c, fileOp(events.FileRead, "/srv/.env"), events.CodeMiddleware, "files named .env are private")
	equal(t, "ran", w.history(), "export NO_COLOR=1 | mail ann@example.org")
}

func TestAPluginThatMisbehavesRefusesAndIsRestarted(t *testing.T) {
	for says, misbehave := range map[string]string{
		"exited":            "exit",
		"in time":           "sleep 600",
		"not one JSON":      "echo yes",
		"fields of an":      `echo "{\"seq\":$seq,\"refuze\":\"no\"}"`,
		"one JSON object":   `echo "{\"seq\":$seq} {}"`,
		"repeat the seq":    "echo {}",
		"seq of a question": "echo null",
	} {
		t.Run(says, func(t *testing.T) {
			w := newWorld(t)
			seconds := 60
			if says == "in time" {
				seconds = 2
			}
			c := w.plugin(hookSending, seconds, `case $q in *bad*) `+misbehave+`;; *) echo "{\"seq\":$seq}";; esac`)
			refusedHere(t, c, Request{ID: "x", Action: argv("bad").Action}, events.CodeMiddleware, says)
			do(t, c, Request{ID: "y", Action: argv("good").Action}, events.Exited)
			do(t, c, Request{ID: "z", Action: argv("good").Action}, events.Exited)
			equal(t, "starts", w.pluginStarts(), 2)
			equal(t, "ran", w.history(), "good | good")
		})
	}
}

func TestAPluginThatFailsOnAResultWithholdsIt(t *testing.T) {
	w := newWorld(t)
	for _, body := range []string{"exit", `echo "{\"seq\":$seq,\"withhold\":\"private\"}"`, `echo "{\"seq\":$seq,\"line\":\"x\"}"`} {
		if result := do(t, w.plugin(hookCompleted, 60, body), argv("secret"), events.Exited); result.Stdout != "" || !result.Redacted {
			t.Errorf("%s: got %+v", body, result)
		}
	}
	w.settings("middleware: [{plugin: [./missing]}]")
	refusedHere(t, w.open(), argv("true"), events.CodeMiddleware, "did not start")
}

func TestAPluginMayAnswerOutOfOrder(t *testing.T) {
	w := newWorld(t)
	c := w.plugin(hookSending, 60, `case $q in *'"one"'*) n=1;; *) n=2;; esac; a="{\"seq\":$seq,\"line\":\"was $n\"}"
		if [ "$held" ]; then echo "$a"; echo "$held"; else held=$a; fi`)
	var group sync.WaitGroup
	for word, want := range map[string]string{"one": "was 1\n", "two": "was 2\n"} {
		group.Go(func() {
			if result, err := c.Do(t.Context(), argv(word)); err != nil || result.Stdout != want {
				t.Errorf("%s: got %+v, %v", word, result, err)
			}
		})
	}
	group.Wait()
}

func TestAPluginKeepsBytesThatItDoesNotRewrite(t *testing.T) {
	w := newWorld(t)
	c := w.plugin(hookSending, 60, `echo "{\"seq\":$seq,\"path\":\"/jail/f\"}"`)
	r := fileOp(events.FileWrite, "/f")
	r.Action.File.Content = "\xff\x00"
	do(t, c, r, events.Exited)
	equal(t, "sent", *w.received(isSubmit)[0].Submit.Request.Action.File, events.FileOp{Verb: events.FileWrite, Path: "/jail/f", Content: "\xff\x00"})
	refusedHere(t, c, argv("true"), events.CodeMiddleware, "does not have")
}
