package mcp

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"strings"

	"qalsh/events"
	"qalsh/events/identity"
)

const (
	newShell = "new"
	// A shell's id is the prefix, 80 random bits and a 40-bit check, in base 32.
	shellPrefix       = "sh-"
	shellRandomLength = 16
	shellCheckLength  = 8
	requestIDLength   = 24
)

// shells mints shell ids that any server of this agent can recognise, with
// nothing stored. So an id is good before its chat exists on a device: on a
// second host, or after a first call that was refused.
type shells struct{ key identity.Key }

func (s shells) mint() string {
	return s.checked(shellPrefix + strings.ToLower(rand.Text()[:shellRandomLength]))
}

func (s shells) checked(stem string) string { return stem + s.mac("shell", stem)[:shellCheckLength] }

func (s shells) minted(id string) bool {
	stem := len(shellPrefix) + shellRandomLength
	return len(id) > stem && hmac.Equal([]byte(id), []byte(s.checked(id[:stem])))
}

// requestID is what a device knows a request_id as. It differs between shells,
// since every chat is apt to call its first request "1".
func (s shells) requestID(shell, host, given string) string {
	return "mcp-" + s.mac("request", shell, host, given)[:requestIDLength]
}

// mac is unambiguous because only the last part can hold a NUL.
func (s shells) mac(parts ...string) string {
	mac := hmac.New(sha256.New, s.key[:])
	mac.Write([]byte(strings.Join(parts, "\x00")))
	return strings.ToLower(base32.StdEncoding.EncodeToString(mac.Sum(nil)))
}

// checkShell refuses what cannot be any chat's name.
func checkShell(id string) error {
	if id != "" && events.CheckID(id) != nil {
		return fmt.Errorf("there is no shell %s, so nothing ran; use the shell_id in an earlier result, or %q", shown(id), newShell)
	}
	return nil
}
