package identity_test

import (
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"testing"

	"qalsh/events/identity"
)

func invite() identity.Invite {
	return identity.Invite{
		Device: "devbox", Keys: identity.FromSeed(identity.Key{1}).Public(), Address: "127.0.0.1:8830",
		Agent: "worker", Operator: true, Expires: 1_767_268_800, Seed: identity.Key{2},
	}
}

func TestATokenSurvivesPasting(t *testing.T) {
	token := invite().Token()
	for _, pasted := range []string{token, "  " + token + "\r\n", token[:3] + "\n" + token[3:80] + "\n\t" + token[80:]} {
		if got, err := identity.ParseInvite(pasted); err != nil || *got != invite() {
			t.Errorf("%q: got %+v, %v", pasted, got, err)
		}
	}
}

func TestADamagedTokenNeverGivesAnotherInvite(t *testing.T) {
	token := invite().Token()
	for i := range len(token) {
		mistyped := []byte(token)
		mistyped[i] ^= 1
		for _, bad := range []string{token[:i], token[:i] + token[i+1:], string(mistyped)} {
			got, err := identity.ParseInvite(bad)
			if err == nil && *got != invite() { // base64's last digit has spare bits
				t.Errorf("%q gave %+v", bad, got)
			}
			if err != nil && !strings.Contains(err.Error(), "copy the whole token") && !strings.Contains(err.Error(), "not an invite") {
				t.Errorf("%q: %v", bad, err)
			}
		}
	}
}

func TestAHostileTokenIsRefused(t *testing.T) {
	path, escape := invite(), invite()
	path.Device, escape.Agent = "../../.ssh/x", "a\x1b[2J"
	body := []byte{0xdf, 0xff, 0xff, 0xff, 0xff}
	sum := sha256.Sum256(body)
	huge := "qalsh1_" + base64.RawURLEncoding.EncodeToString(append(body, sum[:4]...))
	for token, want := range map[string]string{path.Token(): "valid device name", escape.Token(): "valid agent name", huge: "mistyped"} {
		_, err := identity.ParseInvite(token)
		wantError(t, err, want)
		if err != nil && strings.Contains(err.Error(), "\x1b") {
			t.Errorf("the error repeats an escape: %q", err)
		}
	}
}
