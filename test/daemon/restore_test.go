package daemon

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"qalsh/bus/client"
	"qalsh/cmd/qalsh/device"
	"qalsh/events"
	"qalsh/events/identity"
)

func (w *world) deviceFolder() string {
	return identity.Home(w.device.Dir).Dir(identity.Device, deviceName)
}

// backUp saves the device while it serves, and returns what loses it and restores it from then.
func (w *world) backUp() (loseAndRestore func()) {
	w.Helper()
	key, err := age.GenerateX25519Identity()
	w.check(err)
	w.write("key.txt", key.String())
	file := filepath.Join(w.work, "box.age")
	w.operate("backup", deviceName, file, "--recipient", key.Recipient().String())
	return func() {
		w.Helper()
		w.device.Kill()
		w.check(errors.Join(os.RemoveAll(w.deviceFolder()), os.Remove(w.device.PolicyPath)))
		w.operate("restore", file, "--identity", filepath.Join(w.work, "key.txt"))
		w.check(w.device.Start())
	}
}

func (w *world) pairAgain() {
	w.Helper()
	token := w.operate("invite", deviceName, "--agent", "agent")
	_, err := w.home.Run("accept", "--replace", strings.TrimSpace(token))
	w.check(err)
}

func TestWhatARestoreHasLostNeverRunsAgain(t *testing.T) {
	w := newWorld(t, "sandbox: off\nallow_commands: ['*']\nallowed_commands: [{argv: [touch], approval_mode: manual}]\n")
	w.want(w.do("archived", script("echo once >> archived; echo old")), events.Exited, "old\n")
	w.operate("audit", "--archive")
	parked := w.start("parked", argv("touch", "approved"))
	w.awaitParked("parked")
	unused := w.operate("invite", deviceName, "--agent", "late")
	restore := w.backUp()

	w.operate("approve", "--allow", "parked")
	w.want(w.finish(parked), events.Exited, "")
	w.check(os.Remove(filepath.Join(w.work, "approved")))
	bare := w.dial()
	lost := bare.request(script("echo once >> lost"))
	bare.submit(lost, nil)
	restore()

	_, err := w.agent.Exec(t.Context(), deviceName, "true")
	if !errors.Is(err, client.ErrDiverged) || !strings.Contains(err.Error(), "accept --replace") {
		t.Fatalf("a caller that saw more got %v", err)
	}
	w.pairAgain()
	if reply := w.dial().submit(lost, nil); reply.Answer == nil || reply.Answer.Receipt.Transcript.Status != events.Unknown {
		t.Fatalf("a retry of the lost request got %+v", reply)
	}
	w.want(w.do("parked", argv("touch", "approved")), events.Unknown, "")
	w.wantAbsent("approved")
	w.want(w.do("archived", script("echo once >> archived; echo old")), events.Exited, "old\n")
	if got := w.read("lost") + w.read("archived"); got != "once\nonce\n" {
		t.Fatalf("the commands wrote %q", got)
	}
	if _, err := w.home.Run("accept", strings.TrimSpace(unused)); err == nil {
		t.Fatal("an invite outlasted the restore")
	}
	w.restart()
	w.want(w.do("", argv("echo", "new")), events.Exited, "new\n")
	if !strings.Contains(w.operate("audit", "--events"), "restored") {
		t.Fatal("the log does not say that it was restored")
	}
}

func TestADamagedBackupRestoresNothing(t *testing.T) {
	w := newWorld(t, anything)
	w.want(w.do("", script("seq 30000 >&2")), events.Exited, "") // more than one of age's chunks
	key, err := age.GenerateX25519Identity()
	w.check(err)
	var good bytes.Buffer
	_, err = device.Backup(t.Context(), identity.Home(w.device.Dir), deviceName, &good, key.Recipient())
	w.check(err)
	flipped := bytes.Clone(good.Bytes())
	flipped[len(flipped)-100] ^= 1
	home := identity.Home(t.TempDir())
	for _, bad := range [][]byte{nil, good.Bytes()[:300], good.Bytes()[:good.Len()-1], flipped, append(bytes.Clone(good.Bytes()), 0)} {
		_, err := device.Restore(t.Context(), home, bytes.NewReader(bad), key)
		if left, _ := os.ReadDir(home.Dir(identity.Device, "")); err == nil || len(left) > 0 {
			t.Fatalf("%d bytes of %d gave %v, and left %v", len(bad), good.Len(), err, left)
		}
	}
	_, err = device.Restore(t.Context(), home, &good, key)
	w.check(err)
}

func TestALogIsRestoredFromItsFramesAlone(t *testing.T) {
	w := newWorld(t, anything)
	home := identity.Home(w.device.Dir)
	w.want(w.do("first", argv("echo", "one")), events.Exited, "one\n")
	operator, err := device.Operate(t.Context(), home, deviceName)
	w.check(err)
	var frames [][]byte
	w.check(operator.Frames(t.Context(), func(stored []byte) error { frames = append(frames, stored); return nil }))
	w.check(operator.Close())
	restore := func(frames [][]byte) (string, error) {
		_, kept, err := device.RestoreLog(t.Context(), home, deviceName, func(yield func([]byte, error) bool) {
			for _, stored := range frames {
				if !yield(stored, nil) {
					return
				}
			}
		})
		return kept, err
	}
	if _, err := restore(frames); err == nil || !strings.Contains(err.Error(), "device-stop") {
		t.Fatalf("under a daemon: %v", err)
	}
	w.check(w.device.Stop())
	if _, err := restore(frames[1:]); err == nil {
		t.Fatal("restored a log that lacks its first frame")
	}
	kept, err := restore(frames)
	w.check(err)
	_, err = os.Stat(filepath.Join(kept, "jetstream"))
	w.check(err)
	w.check(w.device.Start())
	if result := w.do("first", argv("echo", "one")); !result.Replayed {
		t.Fatalf("got %+v", result)
	}
	w.wantSpent(1, 0)
}

// The fixture is of a device that was made for it. It must restore for as long as version 1 is read.
func TestTheBackupFixtureRestores(t *testing.T) {
	w := newWorld(t, "allow_commands: ['echo *']\n")
	w.write("passphrase", "fixture")
	file, err := filepath.Abs("testdata/backup-v1.age")
	w.check(err)
	w.operate("restore", file, "--passphrase-file", filepath.Join(w.work, "passphrase"))
	if said := w.operate("audit", "devbox", "--verify"); !strings.Contains(said, "2 requests (1 refused") {
		t.Fatal(said)
	}
}
