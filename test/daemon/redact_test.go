package daemon

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qalsh/events"
)

func TestAnAnchoredRedactionHoldsInWhatAnEditShows(t *testing.T) {
	w := newWorld(t, anything+"redact: ['^PASS=.*']\n")
	w.write("env", "a\nPASS=hunter2\n")
	edit := func(old string) *events.Result {
		return w.do("", events.Action{File: &events.FileOp{Verb: events.FileEdit, Path: w.work + "/env", OldText: old, NewText: "b"}})
	}
	if missed := edit("PASS=hunted"); !strings.HasSuffix(missed.Stderr, "line 2:\n[REDACTED]\n") {
		t.Errorf("the nearest match: %q", missed.Stderr)
	}
	if made := edit("a"); !strings.HasSuffix(made.Stdout, "-a\n+b\n [REDACTED]\n") {
		t.Errorf("the diff: %q", made.Stdout)
	}
	w.wantNowhere("hunter2", w.device.Dir, w.home.Dir)
}

func TestRedactionCoversAChatsDirectory(t *testing.T) {
	w := newWorld(t, anything+"redact: ['hunter[0-9]']\n")
	secret := filepath.Join(w.work, "hunter2")
	w.check(os.Mkdir(secret, 0o755))
	if entered := w.do("", inChat("a", "cd hunt*")); entered.Cwd != w.work+"/[REDACTED]" {
		t.Errorf("cwd %s", entered.Cwd)
	}
	w.want(w.do("", events.Action{Chat: "a", File: &events.FileOp{Verb: events.FileList, Path: "."}}), events.Exited, "")
	w.check(os.Remove(secret))
	w.wantRefusal(w.do("", inChat("a", "pwd")), events.CodeChatLost)
	w.wantNowhere("hunter2", w.home.Dir)
}
