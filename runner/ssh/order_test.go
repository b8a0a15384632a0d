package ssh

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestAStreamIsSplitAlikeWhereverItIsCut(t *testing.T) {
	const fence = "\x1eTOKEN"
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "\n", "\x1e", "\x1eTOKE", "TOKEN.", "\x1e\x1e"}
	some := func() (text string) {
		for range random.IntN(6) {
			text += pieces[random.IntN(len(pieces))] + "."
		}
		return text + []string{"", "\x1e", "\x1eTO"}[random.IntN(3)]
	}
	for range 2000 {
		printed, trailer := some(), some()
		var got bytes.Buffer
		s := &newOutput(fence[1:], &got, nil).stdout
		for rest := []byte(printed + fence + trailer + fence + "late"); len(rest) > 0; {
			n := 1 + random.IntN(min(len(rest), 9))
			if _, err := s.Write(rest[:n]); err != nil {
				t.Fatal(err)
			}
			rest = rest[n:]
		}
		if got.String() != printed || string(s.trailer) != trailer || !s.done {
			t.Fatalf("%q and %q came out as %q and %q", printed, trailer, &got, s.trailer)
		}
	}
}

func TestDestinations(t *testing.T) {
	for destination, want := range map[string][3]string{
		"web": {"", "web", ""}, "me@web:2222": {"me", "web", "2222"}, "ssh://me@corp@web": {"me@corp", "web", ""},
		"me@[::1]:22": {"me", "::1", "22"}, "::1": {"", "::1", ""},
		"": {}, "me@": {}, "-oProxyCommand=x": {}, "web:0": {}, "web:ssh": {}, "me:secret@web": {}, "a;b": {}, "$(x)@web": {},
	} {
		account, host, port, err := splitDestination(destination)
		if got := [3]string{account, host, port}; got != want || (err != nil) != (want[1] == "") {
			t.Errorf("%q gave %q and %v", destination, got, err)
		}
	}
}
