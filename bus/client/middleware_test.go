package client

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"qalsh/events"
	"qalsh/events/text"
)

func TestTheOpeningHookRunsOnceForEachChatAndConnection(t *testing.T) {
	w := newWorld(t)
	link := w.behindProxy()
	var opened []string
	opener := Middleware{Name: "opener", ConnectionOpening: func(_ context.Context, o *Opening) error {
		if o.Chat == "closed" {
			return errors.New("not that one")
		}
		if opened = append(opened, "<"+o.Chat+">"); o.Chat != "" {
			o.Setup = "cd " + o.Chat
		}
		return nil
	}}
	c := w.open(opener)
	for _, r := range []Request{inChat("a", "1"), inChat("a", "2"), inChat("b", "3"), argv("4"), argv("5")} {
		do(t, c, r, events.Exited)
	}
	do(t, w.open(opener), inChat("a", "6"), events.Exited)
	refusedHere(t, c, inChat("closed", "x"), events.CodeMiddleware, "opener refused it: not that one")
	_, err := c.Quote(t.Context(), "", inChat("closed", "x").Action)
	wantError(t, err, nil, "not that one")

	link.cut()
	eventually(t, "the end of the conversation", func() bool { return must(must(c.link("devbox")).live()) == nil })
	do(t, c, argv("7"), events.Exited)
	equal(t, "opened", strings.Join(opened, ""), "<a><b><><>")
	equal(t, "ran", w.history(), "cd a | 1 | 2 | cd b | 3 | 4 | 5 | 6 | 7")
	equal(t, "the set-up's chat", w.received(isSubmit)[0].Submit.Request.Action.Chat, "a")

	// A chat that the device has lost is set up again, and a set-up that fails refuses.
	w.set(logged(func(t *events.Transcript) { t.FreshShell, t.Exit = new(true), new(int64(1)) }))
	do(t, c, inChat("a", "8"), events.Exited)
	refusedHere(t, c, inChat("a", "9"), events.CodeMiddleware, "set-up command")
	equal(t, "then ran", strings.HasSuffix(w.history(), "7 | 8 | cd a"), true)
}

func sendingHook(hook func(*Sending) error) Middleware {
	return Middleware{Name: "hook", Timeout: time.Minute, CommandSending: func(_ context.Context, s *Sending) error { return hook(s) }}
}

func TestTheSendingHookRewritesOrRefuses(t *testing.T) {
	w := newWorld(t)
	c := w.open(sendingHook(func(s *Sending) error {
		if s.Action.File != nil {
			s.Action.File.Path = "/jail" + s.Action.File.Path
		} else {
			s.Action.Argv[0] = "safe-" + s.Action.Argv[0]
		}
		return nil
	}))
	r := argv("rm")
	do(t, c, r, events.Exited)
	do(t, c, fileOp(events.FileRead, "/f"), events.Exited)
	must(c.Quote(t.Context(), "", r.Action))
	equal(t, "ran", w.history(), "safe-rm | file read /jail/f")
	equal(t, "quoted", w.received(func(call *events.Call) bool { return call.Quote != nil })[0].Quote.Argv[0], "safe-rm")
	equal(t, "the caller's own argv", r.Action.Argv[0], "rm")

	hung := sendingHook(func(*Sending) error { <-t.Context().Done(); return nil })
	hung.Timeout = 10 * time.Millisecond
	for says, m := range map[string]Middleware{
		"no<ESC>":         sendingHook(func(*Sending) error { return errors.New("no\x1b") }),
		"panicked":        sendingHook(func(*Sending) error { panic("oops") }),
		"in time":         hung,
		"kind of request": sendingHook(func(s *Sending) error { s.Action.File.Verb = events.FileDelete; return nil }),
		"changed the":     sendingHook(func(s *Sending) error { s.Action = argv("rm").Action; return nil }),
	} {
		c := w.open(m)
		refusedHere(t, c, fileOp(events.FileRead, "/f"), events.CodeMiddleware, says)
		equal(t, "a copy", must(c.Download(t.Context(), fileOp(events.FileDownload, "/f"), io.Discard, nil)).Status, events.Refused)
	}
	equal(t, "submits", len(w.received(isSubmit)), 2)
}

func TestRedactionFollowsVerificationAndSaysSo(t *testing.T) {
	w := newWorld(t)
	w.settings(`middleware: [{redact: "hunter[0-9]"}]`)
	c := w.open()
	equal(t, "an untouched result", do(t, c, argv("hello"), events.Exited).Redacted, false)
	result := do(t, c, argv("hunter2"), events.Exited)
	for _, result := range []*events.Result{result, must(c.WaitJob(t.Context(), "", result.ID))} {
		if result.Stdout != "[REDACTED]\n" || !result.Redacted {
			t.Errorf("got %+v", result)
		}
	}
	equal(t, "the stored receipt", must(c.Receipt(result.ID)).Result.Stdout, "hunter2\n")
}

func TestAnAnchoredRedactionHoldsInADiff(t *testing.T) {
	edit := &Completed{Action: fileOp(events.FileEdit, "/f").Action}
	edit.Result.Stdout = "@@ -1,2 +1,2 @@\n PASS=a\n-PASS=b\n+PASS=c\n"
	check(t, redactPattern(must(text.NewRedactor([]string{"^PASS=.*"})))(t.Context(), edit))
	equal(t, "the diff", edit.Result.Stdout, "@@ -1,2 +1,2 @@\n [REDACTED]\n-[REDACTED]\n+[REDACTED]\n")
}

func TestAShellIsFreshThoughASetUpRanFirst(t *testing.T) {
	w := newWorld(t)
	c := w.open(Middleware{ConnectionOpening: func(_ context.Context, o *Opening) error {
		o.Setup = "true"
		return nil
	}})
	fresh := true
	w.set(logged(func(t *events.Transcript) { t.FreshShell, fresh = new(fresh), false }))
	equal(t, "the first result", *do(t, c, inChat("a", "1"), events.Exited).FreshShell, true)
	equal(t, "the second", *do(t, c, inChat("a", "2"), events.Exited).FreshShell, false)
}

func TestTheCompletedHookChangesOnlyText(t *testing.T) {
	w := newWorld(t)
	c := w.open(Middleware{CommandCompleted: func(_ context.Context, c *Completed) error {
		if c.Action.Line != "edit" {
			return errors.New("private")
		}
		*c.Result.Exit, c.Result.Cost, c.Result.Stdout = 9, 9, "\x1b"
		return nil
	}})
	if result := do(t, c, inChat("", "edit"), events.Exited); *result.Exit != 0 || result.Cost != 0 || result.Stdout != "<ESC>" || !result.Redacted {
		t.Errorf("got %+v", result)
	}
	if result := do(t, c, argv("secret"), events.Exited); result.Stdout != "" || !result.Redacted || !strings.Contains(result.Notes[0], "withheld the output: private") {
		t.Errorf("got %+v", result)
	}
	w.set(sendingFile([]byte("x"), []byte("x")))
	_, err := c.Download(t.Context(), fileOp(events.FileDownload, "/f"), io.Discard, nil)
	wantError(t, err, nil, "withheld")
	w.set(paging("secret\n", -1))
	if log, redacted := readLog(t, c, 0); strings.Contains(log, "secret") || !redacted {
		t.Errorf("a withheld log: %q", log)
	}
}

func TestRefusePatterns(t *testing.T) {
	hook := refusePatterns([]string{"rm -rf *", "reboot *", "write /etc/*", "read *.key"}, "")
	upload := fileOp(events.FileUpload, "/etc")
	upload.Action.File.Name = "passwd"
	for refused, requests := range map[bool][]Request{
		true: {
			argv("rm", "-rf", "/"), argv("/bin/rm", "-rf", "/"), argv("reboot"), inChat("", `ls && A=1 'rm' -rf "$X"`), inChat("", "echo $(reboot)"),
			fileOp(events.FileWrite, "/tmp/../etc/passwd"), fileOp(events.FileDownload, "/a.key"), upload,
		},
		false: {argv("rm", "x"), argv("rebooted"), inChat("", "grep 'rm -rf x' notes"), fileOp(events.FileRead, "/etc/hosts"), {}},
	} {
		for _, r := range requests {
			if err := hook(t.Context(), &Sending{Action: r.Action}); (err != nil) != refused {
				t.Errorf("%s: %v", r.Action.String(), err)
			}
		}
	}
}

func TestForceFlag(t *testing.T) {
	hook := forceFlag("--dry-run", []string{"rsync *"})
	for line, want := range map[string]string{
		"rsync a b":                             "rsync a b --dry-run",
		"rsync":                                 "rsync --dry-run",
		"echo rsync a":                          "echo rsync a",
		"rsync --dry-run a b":                   "rsync --dry-run a b",
		"rsync --dry-run --no-dry-run a":        "rsync --dry-run --no-dry-run a --dry-run",
		"rsync -a -- --dry-run b":               "rsync -a --dry-run -- --dry-run b",
		"rsync a b # --dry-run":                 "rsync a b --dry-run # --dry-run",
		`A=1 /bin/"rs"y\nc 'a b' >log; rsync c`: `A=1 /bin/"rs"y\nc 'a b' --dry-run >log; rsync c --dry-run`,
		"rsync $(rsync é) | wc":                 "rsync $(rsync é --dry-run) --dry-run | wc",
		"rsync a <<E\nrsync b\nE":               "rsync a --dry-run <<E\nrsync b\nE",
	} {
		s := &Sending{Action: events.Action{Line: line}}
		if err := hook(t.Context(), s); err != nil || s.Action.Line != want {
			t.Errorf("%q: got %q, %v", line, s.Action.Line, err)
		}
	}
	s := &Sending{Action: argv("rsync", "a", "--", "b").Action}
	check(t, hook(t.Context(), s))
	equal(t, "an argv", s.Action.String(), "rsync a --dry-run -- b")
	for _, line := range []string{"rsync 'a", `rsync a\`, `rsync a \`} {
		s := &Sending{Action: events.Action{Line: line}}
		if err := hook(t.Context(), s); err == nil {
			t.Errorf("%q became %q, where the flag is not a word", line, s.Action.Line)
		}
	}
}
