# Builds the wheels, the npm packages and the image from a tag. docs/releasing.md says how each gets published.
name: release

"on":
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: The tag names Cargo.toml's version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: PyO3/maturin-action@v1
        with: {command: sdist, args: --out dist}
      - uses: actions/upload-artifact@v4
        with: {name: python-source, path: dist}

  wheel:
    needs: source
    strategy:
      matrix:
        include:
          - {platform: linux-x64, runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu}
          - {platform: darwin-x64, runner: macos-15-intel, target: x86_64-apple-darwin}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.10"}
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          rust-toolchain: stable
          args: --profile dist --strip --out dist
      - name: The wheel works
        env:
          PLATFORM: ${{ matrix.platform }}
        run: |
          python -m pip install dist/*.whl
          polld demo --exit
          python -c 'import polld; client = polld.local(None); client.summary(); client.close()'
          mkdir programs
          cp "$(command -v polld)" "programs/$PLATFORM"
      - uses: actions/upload-artifact@v4
        with: {name: "python-${{ matrix.platform }}", path: dist}
      - uses: actions/upload-artifact@v4
        with: {name: "program-${{ matrix.platform }}", path: programs}

  npm:
    needs: wheel
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with: {node-version: 22}
      - uses: actions/download-artifact@v5
        with: {pattern: program-*, merge-multiple: true, path: programs}
      - run: |
          programs=()
          for program in programs/*; do programs+=("${program#programs/}=$program"); done
          sdk/typescript/pack dist "${programs[@]}"
      - uses: actions/upload-artifact@v4
        with: {name: npm, path: dist}

  image:
    needs: source
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions: {contents: read, packages: write}
    steps:
      - uses: actions/checkout@v5
      - run: |
          docker build --tag polld .
          docker run --rm --env POLLD_LISTEN=127.0.0.1:0 polld demo --exit
      - if: vars.PUBLISH_IMAGE == 'true'
        env:
          ARCH: ${{ matrix.arch }}
          TOKEN: ${{ github.token }}
        run: |
          image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker tag polld "$image"
          docker push "$image"

  publish:
    needs: [npm, image]
    runs-on: ubuntu-24.04
    environment: release
    permissions: {contents: write, id-token: write, packages: write}
    steps:
      - uses: actions/download-artifact@v5
        with: {pattern: python-*, merge-multiple: true, path: python}
      - uses: actions/download-artifact@v5
        with: {name: npm, path: npm}
      - name: GitHub release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --generate-notes python/* npm/*
      - name: PyPI
        if: vars.PUBLISH_PYPI == 'true'
        uses: pypa/gh-action-pypi-publish@release/v1
        with: {packages-dir: python}
      - name: npm, the platforms before the package that names them
        if: vars.PUBLISH_NPM == 'true'
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "\${NPM_TOKEN}"
          for package in ./npm/polld-[a-z]*.tgz ./npm/polld-[0-9]*.tgz; do npm publish "$package"; done
      - name: One image for both processors
        if: vars.PUBLISH_IMAGE == 'true'
        env:
          TOKEN: ${{ github.token }}
        run: |
          name=ghcr.io/${GITHUB_REPOSITORY,,}
          image=$name:${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker buildx imagetools create --tag "$image" --tag "$name:latest" "$image-amd64" "$image-arm64"
