package identity_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"qalsh/events/identity"
)

// A seed must give the same keys in every release, or every pin breaks. OpenSSL gives these too.
func TestASeedFixesEveryKey(t *testing.T) {
	public := identity.FromSeed(identity.Key{1}).Public()
	got := []string{public.Sign.String(), public.Exchange.String(), public.Login.String(), public.Sign.Fingerprint()}
	want := []string{
		"26bee92eded5f09bf53f34858660972876f437fc77097c14da93ff6884d8c01b",
		"81b7a983eba36cb9ac031ed9ede8efbd015d0a9cb09a032a6847a52fccb38263",
		"f7dabb09864c5c0ff66d53fe6bf8da6741efc8c7ea302f6e2422f83c515de08d",
		"576057efbee2c67eca204144dab0bf10",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestALoginSignatureServesNothingElse(t *testing.T) {
	secret, message := identity.NewSecret(), []byte("chosen by the server")
	login, signed := secret.SignLogin(message), secret.Sign(message)
	if !secret.LoginKey().Verify(message, login) || !secret.SignKey().Verify(message, signed) {
		t.Error("a good signature failed")
	}
	if secret.SignKey().Verify(message, login) || secret.LoginKey().Verify(message, signed) ||
		identity.NewSecret().SignKey().Verify(message, signed) || secret.SignKey().Verify(message, signed[:63]) {
		t.Error("a bad signature passed")
	}
}

func TestAKeysTextForm(t *testing.T) {
	key := identity.RandomKey()
	data, err := json.Marshal(key)
	var read identity.Key
	if err != nil || json.Unmarshal(data, &read) != nil || read != key || key.IsZero() {
		t.Errorf("%s read as %s: %v", data, read, err)
	}
	if parsed, err := identity.ParseKey(key.String()); parsed != key || err != nil {
		t.Errorf("parsed %s, %v", parsed, err)
	}
	for _, bad := range []string{"", key.Fingerprint(), key.String() + "00", strings.Repeat("z", 64)} {
		if _, err := identity.ParseKey(bad); err == nil {
			t.Errorf("parsed %q", bad)
		}
	}
}

func TestSealedDataOpensOnlyAsItWasSealed(t *testing.T) {
	secret, plain, context := identity.NewSecret(), []byte("TOKEN=hunter2"), []byte("frame 7")
	sealer := identity.NewSealer(secret.Derive("log"))
	sealed := sealer.Seal(plain, context)
	if got, err := sealer.Open(sealed, context); err != nil || !bytes.Equal(got, plain) {
		t.Fatalf("opened %q, %v", got, err)
	}
	if bytes.Contains(sealed, plain) || bytes.Equal(sealed, sealer.Seal(plain, context)) {
		t.Error("sealing shows the text, or repeats a nonce")
	}
	refuse := func(what string, s identity.Sealer, sealed, context []byte) {
		if _, err := s.Open(sealed, context); err == nil {
			t.Errorf("opened with %s", what)
		}
	}
	refuse("another context", sealer, sealed, []byte("frame 8"))
	refuse("another purpose's key", identity.NewSealer(secret.Derive("chats")), sealed, context)
	for i := range sealed {
		changed := slices.Clone(sealed)
		changed[i] ^= 1
		refuse("a changed byte", sealer, changed, context)
		refuse("its end cut off", sealer, sealed[:i], context)
	}
}
