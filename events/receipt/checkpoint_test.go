package receipt_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/mod/sumdb/note"

	"qalsh/events"
	"qalsh/events/receipt"
)

var someTree = events.Tree{Size: 42, Root: events.Hash{7}}

// noteBy signs text with x/mod's own signer, for the key that a seed gives.
func noteBy(t *testing.T, seed []byte, name, text string) string {
	t.Helper()
	private, _, err := note.GenerateKey(bytes.NewReader(seed), name)
	if err != nil {
		t.Fatal(err)
	}
	signer, err := note.NewSigner(private)
	if err != nil {
		t.Fatal(err)
	}
	signed, err := note.Sign(&note.Note{Text: text}, signer)
	if err != nil {
		t.Fatal(err)
	}
	return string(signed)
}

func deviceOrigin() string { return "qalsh/" + device.SignKey().Fingerprint() }

func deviceNote(t *testing.T, text string) string {
	t.Helper()
	seed := device.Derive("sign")
	return noteBy(t, seed[:], deviceOrigin(), text)
}

func TestCheckpointIsAPlainSignedNote(t *testing.T) {
	for tree, body := range map[events.Tree]string{
		someTree: "\n42\nBwAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=\n",
		{}:       "\n0\n47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=\n",
	} {
		checkpoint := receipt.SignCheckpoint(device, tree)
		if want := deviceNote(t, deviceOrigin()+body); checkpoint != want {
			t.Errorf("got\n%s\nwant\n%s", checkpoint, want)
		}
		if got, err := receipt.OpenCheckpoint(checkpoint, device.SignKey()); got != tree || err != nil {
			t.Errorf("opened %v, %v; want %v", got, err, tree)
		}
	}
}

func TestCosignaturesArePassedOver(t *testing.T) {
	text, own, _ := strings.Cut(receipt.SignCheckpoint(device, someTree), "\n\n")
	_, witness, _ := strings.Cut(noteBy(t, make([]byte, 32), "witness.example/w1", text+"\n"), "\n\n")
	for _, signatures := range []string{own + witness, witness + own, witness + own + witness} {
		if got, err := receipt.OpenCheckpoint(text+"\n\n"+signatures, device.SignKey()); got != someTree || err != nil {
			t.Errorf("opened %v, %v with\n%s", got, err, signatures)
		}
	}
	for signatures, want := range map[string]string{
		witness: "is not one that device",
		own + strings.Replace(witness, "w1", "\u202e", 1):                 "not plain text",
		own + strings.Replace(witness, "w1", strings.Repeat("w", 1e5), 1): "not plain text",
	} {
		_, err := receipt.OpenCheckpoint(text+"\n\n"+signatures, device.SignKey())
		wantError(t, "bad signature lines", err, want)
	}
}

func TestNoByteOfACheckpointCanChange(t *testing.T) {
	checkpoint := receipt.SignCheckpoint(device, someTree)
	for i := range len(checkpoint) {
		changed := []byte(checkpoint)
		changed[i]++ // in base64's last digit, this sets a spare bit
		for _, bad := range []string{string(changed), checkpoint[:i]} {
			if _, err := receipt.OpenCheckpoint(bad, device.SignKey()); err == nil {
				t.Errorf("opened %q", bad)
			}
		}
	}
}

func TestASignedNoteMustStillBeACheckpoint(t *testing.T) {
	root := func(length int) string { return base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{7}, length)) }
	text := func(size, root string) string { return fmt.Sprintf("%s\n%s\n%s\n", deviceOrigin(), size, root) }
	_, err := receipt.OpenCheckpoint(deviceNote(t, text("42", root(32))), device.SignKey())
	wantError(t, "well formed", err, "")
	for name, bad := range map[string]string{
		"another origin":     "example.org/log\n42\n" + root(32) + "\n",
		"short root":         text("42", root(31)),
		"long root":          text("42", root(33)),
		"padded size":        text("042", root(32)),
		"negative size":      text("-1", root(32)),
		"empty, with a root": text("0", root(32)),
		"an extension line":  text("42", root(32)) + "more\n",
		"only an origin":     deviceOrigin() + "\n",
	} {
		_, err := receipt.OpenCheckpoint(deviceNote(t, bad), device.SignKey())
		wantError(t, name, err, "the checkpoint is not")
	}
}
