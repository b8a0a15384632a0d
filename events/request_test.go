package events_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/codec"
)

func secretRequest() *events.Request {
	return events.NewRequest(caller, device.SignKey(), "a", noon, 100, events.Action{Line: "TOKEN=hunter2 deploy", Stdin: []byte("hunter3")})
}

func TestTheShownFormHoldsNoSecret(t *testing.T) {
	r := secretRequest()
	shown, err := r.Verify(caller.SignKey())
	if err != nil || !reflect.DeepEqual(shown, &events.Action{Line: "TOKEN=*** deploy", StdinBytes: 7}) {
		t.Errorf("shown %+v, %v", shown, err)
	}
	if again := secretRequest(); again.Header.Body.Full == r.Header.Body.Full {
		t.Error("a guess at the secret could be checked against the header")
	}
}

func TestTheShownFormIsValidTextAndACopy(t *testing.T) {
	odd := func(s string) *events.Action {
		return &events.Action{Argv: []string{s}, Line: s, Chat: s, File: &events.FileOp{
			Verb: events.FileVerb(s), Path: s, Content: s, OldText: s, NewText: s, Hash: s, Name: s,
		}}
	}
	action := odd("a\xffb")
	if shown := action.Shown(); !reflect.DeepEqual(shown, odd("a\uFFFDb")) || !reflect.DeepEqual(action, odd("a\xffb")) {
		t.Errorf("shown %+v of %+v", shown, action)
	}
}

func TestAnAlteredRequestIsRefused(t *testing.T) {
	resigned := func(change func(*events.Header)) func(*events.Request) {
		return func(r *events.Request) {
			change(&r.Header.Body)
			r.Header = events.Sign(caller, r.Header.Body)
		}
	}
	for want, changes := range map[string][]func(*events.Request){
		"not signed by": {
			func(r *events.Request) { r.Header.Body.MaxCents++ },
			func(r *events.Request) { r.Header = events.Sign(device, r.Header.Body) },
			resigned(func(h *events.Header) { h.Caller = device.SignKey() }),
		},
		"not the one that its header signs": {
			func(r *events.Request) { r.Action.Line = "TOKEN=other deploy" },
			func(r *events.Request) { r.Action.Stdin[0]++ },
			func(r *events.Request) { r.Salt[0]++ },
			resigned(func(h *events.Header) { h.Shown = events.HashOf(&events.Action{Line: "uptime"}) }),
		},
		"format version": {resigned(func(h *events.Header) { h.Version++ })},
		"not a valid id": {resigned(func(h *events.Header) { h.ID = "-x" })},
		"not a date":     {resigned(func(h *events.Header) { h.Time = -1 }), resigned(func(h *events.Header) { h.Time = math.MaxInt64 })},
	} {
		for _, change := range changes {
			r := secretRequest()
			change(r)
			if _, err := r.Verify(caller.SignKey()); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}

func TestADamagedCallNeverVerifiesAsAnotherRequest(t *testing.T) {
	action := events.Action{Argv: []string{"echo", "hi"}, File: &events.FileOp{InsertAfter: new(int64(0))}}
	request := events.NewRequest(caller, device.SignKey(), "a", noon, 100, action)
	sound := codec.Encode(&events.Call{N: 1, Submit: &events.Submit{Request: *request, Seen: events.Tree{Size: 3}}})
	random := rand.New(rand.NewPCG(1, 2))
	var verified int
	for range 5000 {
		damaged := slices.Clone(sound)
		damaged[random.IntN(len(damaged))] = byte(random.Uint32())
		call, err := codec.Decode[events.Call](damaged)
		if err != nil || call.Submit == nil {
			continue
		}
		if _, err := call.Submit.Request.Verify(caller.SignKey()); err == nil {
			verified++
			if !bytes.Equal(codec.Encode(&call.Submit.Request), codec.Encode(request)) {
				t.Fatalf("verified %+v", call.Submit.Request)
			}
		}
	}
	if verified == 0 {
		t.Error("damage outside the request should leave it valid")
	}
}

func TestIDs(t *testing.T) {
	first, second := events.NewID(), events.NewID()
	if first == second {
		t.Errorf("%s came twice", first)
	}
	for _, id := range []string{first, "a", "deploy:2026-01-01@web+1=x_y.z", strings.Repeat("a", events.MaxIDBytes)} {
		if err := events.CheckID(id); err != nil {
			t.Error(err)
		}
	}
	for _, id := range []string{"", "-x", ".", "..", "a/b", "a b", "a\n", "a\x1b", "é", "a$b", strings.Repeat("a", events.MaxIDBytes+1)} {
		if events.CheckID(id) == nil {
			t.Errorf("%q passed", id)
		}
	}
}

func TestThePurposeHoldsNoArguments(t *testing.T) {
	for want, action := range map[string]events.Action{
		"qalsh:curl":      {Argv: []string{"/usr/bin/curl", "-u", "ann:hunter2"}},
		"qalsh:sh":        {Line: "TOKEN=hunter2 deploy"},
		"qalsh:file-read": {File: &events.FileOp{Verb: events.FileRead, Path: "/srv/secret"}},
	} {
		if got := action.Purpose(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
