package receipt_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
)

var (
	caller   = identity.FromSeed(identity.Key{1})
	device   = identity.FromSeed(identity.Key{2})
	stranger = identity.FromSeed(identity.Key{3})
)

const noon events.Time = 1_767_268_800_000_000 // 2026-01-01T12:00:00Z

// paidRun is an ordinary transcript: 2 cents, and 3 for each of two seconds begun.
func paidRun() *events.Transcript {
	t := &events.Transcript{
		Version: events.Version, Action: events.Action{Argv: []string{"echo", "héllo"}},
		CallerName: "worker", DeviceName: "devbox", Received: noon + 1500, Policy: events.Hash{4},
		Rules: []string{"echo"}, Price: events.Price{Flat: 2, PerSecond: 3, Limit: 10_000}, Held: 37,
		Outcome: events.Outcome{Status: events.Exited, Exit: new(int64(0)), Duration: 1001, Cost: 8},
		Output:  events.Output{Stdout: "héllo\n"},
		Salt:    identity.Key{5},
	}
	t.Request.Body = events.Header{
		Version: events.Version, ID: "req-1", Caller: caller.SignKey(), Device: device.SignKey(),
		Time: noon, MaxCents: 100, Full: events.Hash{6},
	}
	resign(t)
	return t
}

// crowdedRun verifies, though no real request fills so many fields at once.
func crowdedRun() *events.Transcript {
	t := paidRun()
	t.Action = events.Action{
		Argv: []string{"a", "\x1b[2J\u009b\u202e\U000e0041\x7f"}, Line: "A=*** a && b", Chat: "main", Resume: true,
		StdinBytes: 3, Async: true, Timeout: 10_000,
		File: &events.FileOp{
			Verb: events.FileEdit, Path: "/srv/a", Offset: 1, Limit: 2, Content: "c\r\n", OldText: "old", NewText: "new",
			StartLine: 3, EndLine: 4, InsertAfter: new(int64(0)), Hash: "ab", Size: 5, Mode: 0o640, Name: "a",
		},
	}
	t.Approval = &events.Approval{By: "owner", Key: stranger.SignKey(), At: noon + 9}
	t.Status, t.Exit = events.Stopped, nil
	t.Refusal = events.Refuse(events.StageWhitelist, events.CodeNotAllowed, "no rule admits b")
	t.Notes, t.Enforced = []string{"stopped sleep"}, []string{"run_as=deploy", "landlock"}
	t.Cwd, t.FreshShell = "/srv", new(false)
	t.File = &events.FileResult{Path: "/srv/a", Size: 6, Mode: 0o600, Hash: "cd", Before: "ab", Binary: true, First: 1, Count: 2, Total: 3, Next: 3}
	t.Stderr, t.Dropped = "<ESC>[0m\t\uFFFD 😀\n", 7
	resign(t)
	return t
}

// resign has the caller sign the transcript's action and header as they now are.
func resign(t *events.Transcript) {
	t.Request.Body.Shown = events.HashOf(&t.Action)
	t.Request = events.Sign(caller, t.Request.Body)
}

// peerTree builds a tree with the independent implementation. Leaf index, if there is one, is entry.
func peerTree(size, index int, entry []byte) *testonly.Tree {
	tree := testonly.New(rfc6962.DefaultHasher)
	for i := range size {
		if i == index {
			tree.AppendData(entry)
		} else {
			tree.AppendData(fmt.Appendf(nil, "leaf %d", i))
		}
	}
	return tree
}

func headOf(tree *testonly.Tree, size int) events.Tree {
	return events.Tree{Size: int64(size), Root: events.Hash(tree.HashAt(uint64(size)))}
}

func hashesOf(proof [][]byte) []events.Hash {
	hashes := make([]events.Hash, len(proof))
	for i, hash := range proof {
		hashes[i] = events.Hash(hash)
	}
	return hashes
}

// logged puts a transcript in a log, honest or not, and has the device sign for it.
func logged(t testing.TB, transcript *events.Transcript, index, size int) *events.Receipt {
	t.Helper()
	hash := transcript.Hash()
	tree := peerTree(size, index, hash[:])
	proof, err := tree.InclusionProof(uint64(index), uint64(size))
	if err != nil {
		t.Fatal(err)
	}
	return &events.Receipt{
		Transcript: *transcript, Index: int64(index), Inclusion: hashesOf(proof),
		Checkpoint: receipt.SignCheckpoint(device, headOf(tree, size)),
	}
}

// eachString visits every string that v holds, so that a new field cannot be forgotten.
func eachString(v reflect.Value, path string, visit func(path string, field reflect.Value)) {
	switch v.Kind() {
	case reflect.String:
		visit(path, v)
	case reflect.Pointer:
		eachString(v.Elem(), path, visit)
	case reflect.Slice:
		for i := range v.Len() {
			eachString(v.Index(i), fmt.Sprintf("%s[%d]", path, i), visit)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			eachString(v.Field(i), path+"."+v.Type().Field(i).Name, visit)
		}
	}
}

// wantError fails unless err mentions want. An empty want means no error.
func wantError(t *testing.T, what string, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
		t.Errorf("%s: got error %v, want %q", what, err, want)
	}
}
