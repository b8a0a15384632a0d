package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"

	"qalsh/test/rig"
)

// Both sides get OpenSSH's quickest settings: Ed25519, X25519 alone and AES-GCM.
const sshConfig = `Host *
HostName 127.0.0.1
Port %[2]s
User ` + rig.SSHUser + `
IdentityFile %[1]s/key
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile %[1]s/known_hosts
KexAlgorithms curve25519-sha256
Ciphers aes128-gcm@openssh.com
PreferredAuthentications publickey
UpdateHostKeys no
BatchMode yes
`

type sshd struct {
	*rig.SSHD
	version string
	config  string // for ssh -F
}

func startSSHD(parent string) (*sshd, error) {
	version, err := exec.Command("ssh", "-V").CombinedOutput()
	if err != nil {
		return nil, fmt.Errorf("no ssh: install openssh-client: %w", err)
	}
	server, err := rig.NewSSHD(filepath.Join(parent, "ssh"), rig.SSHDOptions{Config: "MaxSessions 100\nMaxStartups 1000"})
	if err != nil {
		return nil, err
	}
	s := &sshd{SSHD: server, version: strings.TrimSpace(string(version)), config: server.Path("ssh_config")}
	return s, errors.Join(os.WriteFile(s.config, fmt.Appendf(nil, sshConfig, s.Dir, s.Port()), 0o600), s.Start())
}

func (s *sshd) dial() (*ssh.Client, error) {
	conn, err := net.Dial("tcp", s.Address)
	if err != nil {
		return nil, err
	}
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	connection, channels, requests, err := ssh.NewClientConn(quickAck{conn, raw}, s.Address, &ssh.ClientConfig{
		User: rig.SSHUser, Auth: []ssh.AuthMethod{ssh.PublicKeys(s.Key)}, HostKeyCallback: ssh.FixedHostKey(s.HostKey.PublicKey()),
		Config: ssh.Config{Ciphers: []string{ssh.CipherAES128GCM}},
	})
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(connection, channels, requests), nil
}

// quickAck spares SSH a stall that is not its work: an sshd that leaves Nagle's
// algorithm on for commands would wait 40 ms for each delayed acknowledgement.
type quickAck struct {
	net.Conn
	raw syscall.RawConn
}

func (c quickAck) Read(into []byte) (int, error) {
	_ = c.raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1) })
	return c.Conn.Read(into)
}
