package direct

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	"golang.org/x/sys/unix"

	"qalsh/events"
	"qalsh/test/rig"
)

func fingerprint(key ssh.Signer) string { return ssh.FingerprintSHA256(key.PublicKey()) }

// try runs qalsh with no terminal, with its own HOME in the work folder, and returns all that it said.
func (w *world) try(wantExit int, stdin string, args ...string) string {
	w.Helper()
	command := w.home.Command(args...)
	command.Env, command.Stdin = append(command.Env, "HOME="+w.work), strings.NewReader(stdin)
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	said, _ := command.CombinedOutput()
	if got := command.ProcessState.ExitCode(); got != wantExit {
		w.Fatalf("qalsh %q exited %d, not %d: %s", args, got, wantExit, said)
	}
	return string(said)
}

func (w *world) init(wantExit int, stdin string, flags ...string) string {
	w.Helper()
	said := w.try(wantExit, stdin, append([]string{"init-device", deviceName}, flags...)...)
	if _, err := os.Stat(w.home.Dir + "/devices/" + deviceName); wantExit != 0 && err == nil {
		w.Errorf("a failure left the device's folder behind: %s", said)
	}
	return said
}

func (w *world) newKey(name, passphrase string) ssh.Signer {
	key, err := rig.NewSSHKey(w.path(name), passphrase)
	w.check(err)
	return key
}

func authorized(key ssh.PublicKey) string { return string(ssh.MarshalAuthorizedKey(key)) }

func TestAnAliasInAnIncludedFileBehindAJumpWithItsKeyInAnAgent(t *testing.T) {
	w := newWorld(t)
	jump, host := w.startSSHD(rig.SSHDOptions{}), w.startSSHD(rig.SSHDOptions{})
	folder, err := os.MkdirTemp("", "agent") // a socket's path must be short
	w.check(err)
	defer os.RemoveAll(folder)
	agent := exec.Command(need(t, "ssh-agent"), "-D", "-a", folder+"/s")
	w.check(agent.Start())
	defer func() { _, _ = agent.Process.Kill(), agent.Wait() }()
	w.eventually("the agent has the key", func() bool {
		add := exec.Command("ssh-add", host.Path("key"))
		add.Env = []string{"SSH_AUTH_SOCK=" + folder + "/s"}
		return add.Run() == nil
	})
	w.write(w.path(".ssh/config"), "Include hosts.d/*\nUser "+rig.SSHUser+"\nHostName 127.0.0.1\n")
	settings := fmt.Sprintf("Host gate\nPort %s\nIdentityFile %s\nHost web\nPort %s\nProxyJump gate\nIdentityAgent %s/s\nForwardAgent yes\n",
		jump.Port(), jump.Path("key"), host.Port(), folder)
	var known string
	for _, server := range []*rig.SSHD{jump, host} {
		known += knownhosts.HashHostname(knownhosts.Normalize(server.Address)) + " " + authorized(server.HostKey.PublicKey())
	}
	w.write(w.path(".ssh/known_hosts"), known)

	w.write(w.path(".ssh/hosts.d/web"), settings+"KnownHostsCommand /bin/true\n")
	w.holds(w.init(255, "", "--ssh", "web"), "KnownHostsCommand")
	w.write(w.path(".ssh/hosts.d/web"), settings)
	w.holds(w.init(0, "", "--ssh", "web"), "ForwardAgent")
	w.serveExisting()
	w.prints(line(`echo ~ "$SSH_AUTH_SOCK"`), host.Path("home")+" \n")

	w.check(w.device.Stop())
	w.check(jump.Stop())
	w.check(w.device.Start())
	w.holds(w.refuses(argv("true"), events.CodeUnreachable).Message, jump.Address)
}

func TestAProxyCommand(t *testing.T) {
	w := newWorld(t)
	host := w.startSSHD(rig.SSHDOptions{})
	config := w.write(w.path("config"), fmt.Sprintf("Host web\nHostName 127.0.0.1\nProxyCommand ssh -F none -o UserKnownHostsFile=%s -i %s -p %%p -W %%h:%%p %%r@%%h\n",
		host.Path("known_hosts"), host.Path("key")))
	w.serve(login, append(host.InitFlags(), "--ssh-config", config, "--ssh", rig.SSHUser+"@web:"+host.Port())...)
	w.prints(argv("echo", "through"), "through\n")
}

func TestHostKeys(t *testing.T) {
	w := newWorld(t)
	second := w.path("second")
	w.check(exec.Command(need(t, "ssh-keygen"), "-q", "-t", "ecdsa", "-N", "", "-f", second).Run())
	public, _, _, _, err := ssh.ParseAuthorizedKey([]byte(w.read("second.pub")))
	w.check(err)
	host, stranger := w.startSSHD(rig.SSHDOptions{Config: "HostKey " + second}), w.newKey("stranger", "")
	flags := func(more ...string) []string { return append(host.InitFlags()[:4:4], more...) }
	listing := func(key ssh.PublicKey) string {
		return w.write(w.path("known"), knownhosts.Line([]string{host.Address}, key)+"\n")
	}

	w.holds(w.init(255, "n\n", flags()...), fingerprint(host.HostKey))
	w.init(4, "y\n", flags("--host-key", fingerprint(stranger))...)
	w.init(4, "y\n", flags("--host-key", fingerprint(stranger), "--known-hosts", host.Path("known_hosts"))...)
	w.holds(w.init(4, "y\n", flags("--known-hosts", listing(stranger.PublicKey()))...), "has changed")
	w.try(0, "", append([]string{"init-device", "listed"}, flags("--known-hosts", listing(public))...)...)
	w.try(0, "", append([]string{"init-device", "pinned"}, flags("--host-key", ssh.FingerprintSHA256(public))...)...)
	w.init(0, "y\n", flags()...)

	w.check(host.Stop())
	_, err = rig.NewSSHKey(host.Path("host_key"), "")
	w.check(err)
	w.check(host.Start())
	w.device = &rig.Device{Home: w.home, Name: deviceName, Address: "127.0.0.1:0"}
	w.check(w.device.Start())
	defer func() { w.check(w.device.Stop()) }()
	w.check(w.device.Pair(w.home, "agent", "--credit", "9"))
	w.holds(w.try(126, "", "exec", deviceName, "uptime"), "has changed")
}

func TestCertificatesOnBothSides(t *testing.T) {
	w := newWorld(t)
	authority, user := w.newKey("authority", ""), w.newKey("user", "open sesame")
	certify := func(key ssh.Signer, kind uint32, principal string) string {
		certificate := &ssh.Certificate{Key: key.PublicKey(), CertType: kind, ValidPrincipals: []string{principal}, ValidBefore: ssh.CertTimeInfinity}
		w.check(certificate.SignCert(rand.Reader, authority))
		return authorized(certificate)
	}
	host := w.newSSHD(rig.SSHDOptions{Config: fmt.Sprintf("TrustedUserCAKeys %s\nHostCertificate %s", w.path("authority.pub"), w.path("host-cert.pub"))})
	w.write(w.path("host-cert.pub"), certify(host.HostKey, ssh.HostCert, "127.0.0.1"))
	w.check(host.Start())
	known := w.write(w.path("known"), "@cert-authority "+knownhosts.Normalize(host.Address)+" "+authorized(authority.PublicKey()))
	flags := []string{"--ssh", rig.SSHUser + "@" + host.Address, "--ssh-key", w.path("user"), "--known-hosts", known, "--key-passphrase-file", "-"}

	w.holds(w.init(255, "", flags[:6]...), "--key-passphrase-file")
	w.holds(w.init(255, "open barley\n", flags...), "does not open")
	w.holds(w.init(255, "open sesame\n", flags...), "refused the login")
	w.write(w.path("user-cert.pub"), certify(user, ssh.UserCert, rig.SSHUser))
	w.init(0, "open sesame\n", flags...)
	w.check(os.Remove(w.path("user")))
	w.serveExisting()
	w.prints(argv("echo", "in"), "in\n")
	w.wantNowhere("open sesame")
	w.wantNowhere("PRIVATE KEY")
}

const passwordsOnly = "PasswordAuthentication yes\nPubkeyAuthentication no"

func TestTheVault(t *testing.T) {
	w := newWorld(t)
	host := w.startSSHD(rig.SSHDOptions{Config: passwordsOnly})
	w.holds(w.init(0, "", "--ssh", rig.SSHUser+"@"+host.Address, "--host-key", fingerprint(host.HostKey)), "vault add")
	w.serveExisting()
	w.refuses(argv("true"), events.CodeUnreachable)

	said := w.try(0, "wrong-password\n", "vault", "add", deviceName)
	w.holds(said, "logging in failed")
	said += w.refuses(argv("true"), events.CodeUnreachable).Message
	said += w.try(255, "", "vault", "add", deviceName, "name", rig.SSHPassword)
	said += w.try(255, "", "vault", "add", deviceName, "--password-file", rig.SSHPassword)
	said += w.try(255, "", "init-device", "other", "--ssh", "u:"+rig.SSHPassword+"@"+host.Address)
	said += w.try(0, rig.SSHPassword+"\n", "vault", "add", deviceName)
	w.prints(line("echo ~"), host.Path("home")+"\n")
	w.try(0, "", "vault", "add", deviceName, "spare", "--key", host.Path("key"))
	said += w.try(0, "", "vault", "list", "--json")
	w.holds(said, fingerprint(host.Key))
	w.try(0, "", "vault", "remove", deviceName, "spare")
	w.try(255, "", "vault", "remove", deviceName, "spare")
	if listed := w.try(0, "", "vault", "list", deviceName); strings.Contains(listed, "spare") || !strings.Contains(listed, "password") {
		t.Errorf("the vault lists %s", listed)
	}
	for _, secret := range []string{rig.SSHPassword, "wrong-password"} {
		if w.wantNowhere(secret); strings.Contains(said+w.operate("audit", "--events", "--json"), secret) {
			t.Errorf("%s was shown: %s", secret, said)
		}
	}
}

func TestAVaultUnderAPassphrase(t *testing.T) {
	w := newWorld(t)
	w.init(0, "hush now\n", append(w.startSSHD(rig.SSHDOptions{}).InitFlags(), "--vault-passphrase-file", "-")...)
	serve := []string{"device-serve", deviceName, "--listen", "127.0.0.1:0"}
	w.holds(w.try(255, "", serve...), "--vault-passphrase-file")
	w.holds(w.try(255, "hush\n", append(serve, "--vault-passphrase-file", "-")...), "does not open")

	log, err := os.Create(w.path("log"))
	w.check(err)
	defer log.Close()
	daemon := w.home.Command(append(serve, "--vault-passphrase-file", w.write(w.path("phrase"), "hush now\n"))...)
	daemon.Stderr = log
	w.check(daemon.Start())
	defer func() { _, _ = daemon.Process.Kill(), daemon.Wait() }()
	w.eventually("it logs in", func() bool { return strings.Contains(w.read("log"), "logged in") })
	w.wantNowhere("hush now")
}

func TestPromptsAtATerminal(t *testing.T) {
	w := newWorld(t)
	host := w.startSSHD(rig.SSHDOptions{Config: passwordsOnly})
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	w.check(err)
	defer keyboard.Close()
	w.check(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	w.check(err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	w.check(err)
	command := w.home.Command("init-device", deviceName, "--ssh", rig.SSHUser+"@"+host.Address)
	command.Stdin, command.Stdout, command.Stderr = terminal, terminal, terminal
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	w.check(command.Start())
	terminal.Close()

	var screen []byte
	for _, turn := range [][2]string{{"Pin it?", "y\n"}, {"enter the password", rig.SSHPassword + "\n"}, {"created device", ""}} {
		for buffer := make([]byte, 1024); !strings.Contains(string(screen), turn[0]); {
			n, err := keyboard.Read(buffer)
			if screen = append(screen, buffer[:n]...); err != nil {
				t.Fatalf("%q never came: %s", turn[0], screen)
			}
		}
		_, _ = keyboard.WriteString(turn[1])
	}
	w.check(command.Wait())
	if strings.Contains(string(screen), rig.SSHPassword) {
		t.Error("the password was echoed")
	}
	w.serveExisting()
	w.prints(argv("true"), "")
}
