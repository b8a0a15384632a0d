package ssh

import (
	"testing"

	"qalsh/runner/ssh/vault"
)

// A jump host and the destination can go by one name, on two ports.
func TestAPasswordGoesOnlyToItsOwnHop(t *testing.T) {
	h := &hop{alias: "gate", settings: map[string][]string{"hostname": {"gate.example.com"}}}
	for _, c := range []struct {
		host          string
		isDestination bool
		want          bool
	}{
		{"", true, true}, {"", false, false},
		{"gate", false, true}, {"gate.example.com", false, true}, {"other", false, false},
		{"gate", true, false}, {"gate.example.com", true, false},
	} {
		if got := h.takes(vault.Entry{Kind: vault.Password, For: c.host}, c.isDestination); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
