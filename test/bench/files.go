package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"

	"github.com/pkg/sftp"

	"qalsh/events"
)

const (
	textBytes = 100_000
	copyBytes = 256 << 20
)

func (b *bench) fileTools() error {
	var text strings.Builder
	for text.Len() < textBytes {
		fmt.Fprintf(&text, "setting_%d = %s\n", text.Len(), rand.Text())
	}
	text.WriteString("counter = 0;\n")
	ours, theirs := filepath.Join(b.work, "ours.conf"), filepath.Join(b.work, "theirs.conf")
	if err := errors.Join(os.WriteFile(ours, []byte(text.String()), 0o600), os.WriteFile(theirs, []byte(text.String()), 0o600)); err != nil {
		return err
	}
	remote, err := sftp.NewClient(b.ssh, sftp.UseConcurrentWrites(true))
	if err != nil {
		return err
	}
	defer remote.Close()

	err = b.compare("Read a 100 KB file", "SFTP", 500, func() error {
		result, err := b.do(events.Action{File: &events.FileOp{Verb: events.FileRead, Path: ours}})
		if err == nil && result.Stdout != text.String() {
			err = errors.New("the file was not read whole")
		}
		return err
	}, func() error { _, err := readSFTP(remote, theirs); return err })
	if err != nil {
		return err
	}
	nextOurs, nextTheirs := counterEdits(), counterEdits()
	return b.compare("Edit a 100 KB file", "SFTP", 500, func() error {
		before, after := nextOurs()
		_, err := b.do(events.Action{File: &events.FileOp{Verb: events.FileEdit, Path: ours, OldText: before, NewText: after}})
		return err
	}, func() error {
		before, after := nextTheirs()
		return editSFTP(remote, theirs, before, after)
	})
}

// counterEdits gives a new edit each time, as real ones are, so that none reuses a quote.
func counterEdits() func() (before, after string) {
	n := 0
	return func() (string, string) {
		n++
		return fmt.Sprintf("counter = %d;", n-1), fmt.Sprintf("counter = %d;", n)
	}
}

func readSFTP(remote *sftp.Client, path string) ([]byte, error) {
	file, err := remote.Open(path)
	if err != nil {
		return nil, err
	}
	var content bytes.Buffer
	_, err = file.WriteTo(&content)
	return content.Bytes(), errors.Join(err, file.Close())
}

// editSFTP rewrites the file in place and does not sync, which is the least that SFTP can do.
func editSFTP(remote *sftp.Client, path, before, after string) error {
	content, err := readSFTP(remote, path)
	if err != nil {
		return err
	}
	file, err := remote.Create(path)
	if err != nil {
		return err
	}
	_, err = file.Write(bytes.Replace(content, []byte(before), []byte(after), 1))
	return errors.Join(err, file.Close())
}

func (b *bench) copies() error {
	source, target := filepath.Join(b.work, "source.bin"), filepath.Join(b.work, "target.bin")
	file, err := os.Create(source)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, rand.Reader, copyBytes)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	var peak int64
	copying := func(command func() *exec.Cmd, counts bool) call {
		return func() error {
			run := command()
			if output, err := run.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", run, err, output)
			}
			if counts {
				peak = max(peak, run.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
			}
			if info, err := os.Stat(target); err != nil || info.Size() != copyBytes {
				return fmt.Errorf("%s left no whole copy", run)
			}
			return os.Remove(target) // so that neither side pays for writing out the other's pages
		}
	}
	for _, way := range []struct{ name, from, to string }{{"to", source, deviceName + ":" + target}, {"from", deviceName + ":" + source, target}} {
		err := b.compare("`cp` of 256 MB "+way.name+" the device", "scp", 5,
			copying(func() *exec.Cmd { return b.caller.Command("cp", way.from, way.to) }, true),
			copying(func() *exec.Cmd { return exec.Command("scp", "-F", b.sshd.config, way.from, way.to) }, false))
		if err != nil {
			return err
		}
	}
	daemon, err := peakKilobytes(b.device.PID())
	printRow("Peak memory, after those copies", fmt.Sprintf("CLI %d MB, daemon %d MB", peak>>10, daemon>>10), "", "")
	return err
}

func peakKilobytes(pid int) (int64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0, errors.Join(errors.New("cannot read the daemon's memory use"), err)
	}
	return strconv.ParseInt(string(match[1]), 10, 64)
}
