package client

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qalsh/events"
)

// stored lists the ids of the stored receipts, and the errors among them.
func stored(c *Client) string {
	var found []string
	for r, err := range c.Receipts() {
		if err != nil {
			found = append(found, "("+filepath.Base(strings.Split(err.Error(), ":")[0])[len("2006-01-02"):]+")")
		} else {
			found = append(found, r.Result.ID)
		}
	}
	return strings.Join(found, " ")
}

func TestReceiptsSurviveATornTailAndShowDamage(t *testing.T) {
	w := newWorld(t)
	w.set(flat(2))
	run := func(id string) {
		r := argv("echo", id)
		r.ID = id
		do(t, w.open(), r, events.Exited)
	}
	run("a")
	run("b")
	c := w.open()
	path := must(c.receipts.Files())[0]
	check(t, os.Truncate(path, must(os.Stat(path)).Size()-40))
	equal(t, "with a torn tail", stored(c), "a")
	_, err := c.Receipt("b")
	wantError(t, err, ErrNotFound, "")

	run("c")
	run("a")
	must(c.FetchReceipt(t.Context(), "", "b"))
	equal(t, "after more were added", stored(c), "a c b")
	want := ReceiptReport{Device: "devbox", ID: w.secret.SignKey().Fingerprint(), Pinned: true, Receipts: 3, Cents: 6, TreeSize: 3}
	equal(t, "report", must(c.VerifyReceipts())[0], want)

	check(t, os.WriteFile(path, bytes.Replace(must(os.ReadFile(path)), []byte(`echo c\n`), []byte(`echo x\n`), 1), 0o600))
	equal(t, "with one edited", stored(c), "a (.jsonl, line 3) b")
	_, err = c.VerifyReceipts()
	wantError(t, err, nil, "line 3")
	_, err = c.Receipt("c")
	wantError(t, err, nil, "line 3")
}

func TestAResultIsNotLostForWantOfSomewhereToStoreIt(t *testing.T) {
	w := newWorld(t)
	c := w.open()
	check(t, os.WriteFile(filepath.Join(c.dir(), "receipts"), nil, 0o600))
	result := do(t, c, argv("true"), events.Exited)
	if len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "could not be stored") {
		t.Errorf("notes: %q", result.Notes)
	}
}
