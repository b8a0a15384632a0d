package runner

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"qalsh/events/codec"
	"qalsh/runner/files"
	"qalsh/runner/shell"
)

// against runs a task with a worker that says what it likes, and then hangs up.
func against(t *testing.T, task *Task, speak func(*lane)) (Result, error) {
	near, far, err := socketPair(unix.SOCK_STREAM)
	must(t, err)
	defer near.Close()
	defer far.Close()
	fd, err := unix.Dup(int(far.Fd()))
	must(t, err)
	conn, err := connect(fd)
	must(t, err)
	defer conn.Close()
	go func() {
		speak(newLane(conn))
		_ = conn.CloseWrite()
	}()
	return newLane(near).converse(t.Context(), task, codec.Encode(task), &Streams{Judge: admitAll})
}

func TestAMisbehavingWorkerGetsAnError(t *testing.T) {
	argv, line := &Task{Argv: []string{"true"}}, &Task{Line: &Line{}}
	for name, c := range map[string]struct {
		task    *Task
		kind    frameKind
		payload []byte
		want    string
	}{
		"a daemon's frame":      {argv, frameTask, nil, "out of turn"},
		"a step of an argv":     {argv, frameStep, codec.Encode(&shell.Step{Argv: []string{"x"}}), "out of turn"},
		"a download unasked":    {argv, frameDownload, []byte("x"), "out of turn"},
		"a negative step":       {line, frameStep, codec.Encode(&shell.Step{Index: -1, Argv: []string{"x"}}), "cannot exist"},
		"a step with no words":  {line, frameStep, codec.Encode(&shell.Step{}), "cannot exist"},
		"a vast array":          {argv, frameResult, []byte{0xdd, 0xff, 0xff, 0xff, 0xff}, "malformed"},
		"an impossible exit":    {argv, frameResult, codec.Encode(&Result{Exit: shell.Exit{Code: -1}}), "does not fit"},
		"a file for an argv":    {argv, frameResult, codec.Encode(&Result{File: &files.Result{Text: "x"}}), "does not fit"},
		"a line with no state":  {line, frameResult, codec.Encode(&Result{}), "does not fit"},
		"a frame over the size": {argv, frameStdout, make([]byte, maxFrameBytes+1), "over the limit"},
	} {
		if _, err := against(t, c.task, func(l *lane) { _ = l.send(c.kind, c.payload) }); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAResultIsBounded(t *testing.T) {
	boast := Result{Interrupted: true, Notes: slices.Repeat([]string{strings.Repeat("x", 10*maxNoteBytes)}, 10*maxNotes)}
	got, err := against(t, &Task{}, func(l *lane) { _ = sendValue(l, frameResult, &boast) })
	if err != nil || got.Interrupted || len(got.Notes) != maxNotes || len(got.Notes[0]) > maxNoteBytes {
		t.Errorf("interrupted %t with %d notes: %v", got.Interrupted, len(got.Notes), err)
	}
}

func TestDamagedResultsAreRefusedOrInRange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	sound := codec.Encode(&Result{Exit: shell.Exit{Code: 200, Signal: 9}, Ran: true, Notes: []string{"a note"}})
	for range 5000 {
		damaged := slices.Clone(sound)
		damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		if got, err := readResult(damaged, &Task{}); err == nil && (got.Exit.Code < 0 || got.Exit.Code > maxExitCode || got.Exit.Signal < 0) {
			t.Fatalf("%x gave %+v", damaged, got)
		}
	}
}
