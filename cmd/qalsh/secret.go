package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"qalsh/runner/ssh/vault"
)

var errNoTerminal = errors.New("there is no terminal to ask at")

// readSecret reads the first line of a file, or of standard input for "-". Given
// no file it asks at the terminal; flag is what to use where there is none.
func readSecret(ctx context.Context, file, what, flag string) ([]byte, error) {
	if file == "" || file == "-" && isTerminal(os.Stdin) {
		secret, err := askSecret(ctx, what)
		if errors.Is(err, errNoTerminal) {
			err = fmt.Errorf("%w for %s: give %s FILE, or - for standard input", err, what, flag)
		}
		return secret, err
	}
	content, err := readSecretFile(ctx, file, flag)
	first, _, _ := bytes.Cut(content, []byte("\n"))
	return bytes.TrimSuffix(first, []byte("\r")), err
}

// readSecretFile does not repeat the file's name, which by mistake may be the secret itself.
func readSecretFile(ctx context.Context, file, flag string) ([]byte, error) {
	content, err := readInput(ctx, file, vault.MaxSecretBytes, "it cannot be a secret")
	if named, ok := errors.AsType[*os.PathError](err); ok {
		return nil, fmt.Errorf("cannot read the file that %s names: %w", flag, named.Err)
	}
	return content, err
}

func askSecret(ctx context.Context, what string) ([]byte, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil, errNoTerminal
	}
	defer terminal.Close()
	fd := int(terminal.Fd())
	loud, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	if err != nil {
		return nil, err
	}
	quiet := *loud
	quiet.Lflag &^= unix.ECHO
	if err := unix.IoctlSetTermios(fd, unix.TCSETS, &quiet); err != nil {
		return nil, err
	}
	defer func() {
		_ = unix.IoctlSetTermios(fd, unix.TCSETS, loud) // a terminal that has gone needs no echo
		fmt.Fprintln(terminal)
	}()
	fmt.Fprintf(terminal, "qalsh: enter %s: ", what)
	line, err := await(ctx, func() ([]byte, error) {
		return bufio.NewReader(io.LimitReader(terminal, vault.MaxSecretBytes)).ReadBytes('\n')
	})
	return bytes.TrimRight(line, "\r\n"), err
}

// vaultPassphrase returns what asks for the vault's passphrase, at most once.
func vaultPassphrase(ctx context.Context, file string) func() ([]byte, error) {
	return sync.OnceValues(func() ([]byte, error) {
		return readSecret(ctx, file, "the vault's passphrase", "--vault-passphrase-file")
	})
}
