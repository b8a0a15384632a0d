package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

const maxPassphraseBytes = 4096

// readPassphrase reads one line from a file, or else puts each prompt at the terminal and wants the same answer to all.
func readPassphrase(ctx context.Context, file string, prompts ...string) (passphrase string, err error) {
	if file == "" {
		passphrase, err = askHidden(ctx, prompts)
	} else {
		var data []byte
		data, err = readInput(ctx, file, maxPassphraseBytes, "it should hold the passphrase alone")
		passphrase = string(data)
	}
	switch passphrase = strings.TrimRight(passphrase, "\r\n"); {
	case err != nil:
		return "", err
	case passphrase == "" || strings.Contains(passphrase, "\n"):
		return "", errors.New("a passphrase is one line, and is not empty")
	}
	return passphrase, nil
}

func askHidden(ctx context.Context, prompts []string) (first string, err error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return "", errors.New("there is no terminal to ask for a passphrase at: give it with --passphrase-file FILE, or - for standard input")
	}
	defer terminal.Close()
	fd := int(terminal.Fd())
	before, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return "", err
	}
	hidden := *before
	hidden.Lflag &^= unix.ECHO
	if err := unix.IoctlSetTermios(fd, unix.TCSETS, &hidden); err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, unix.IoctlSetTermios(fd, unix.TCSETS, before)) }()
	lines := bufio.NewReader(io.LimitReader(terminal, int64(len(prompts))*maxPassphraseBytes))
	for i, prompt := range prompts {
		fmt.Fprint(terminal, "qalsh: "+prompt)
		answer, err := await(ctx, func() (string, error) { return lines.ReadString('\n') })
		fmt.Fprintln(terminal)
		switch {
		case errors.Is(err, io.EOF):
			return "", errors.New("no passphrase was typed")
		case err != nil:
			return "", err
		case i > 0 && answer != first:
			return "", errors.New("the two passphrases differ: try again")
		}
		first = answer
	}
	return first, nil
}
