import org.jetbrains.kotlin.gradle.dsl.JvmTarget

plugins {
    kotlin("jvm")
}

java {
    sourceCompatibility = JavaVersion.VERSION_11
    targetCompatibility = JavaVersion.VERSION_11
}

kotlin {
    compilerOptions { jvmTarget.set(JvmTarget.JVM_11) }
}

dependencies {
    // Android has org.json built in. This release has the same methods; later ones add overloads that Android lacks.
    compileOnly("org.json:json:20090211")
    testImplementation("org.json:json:20090211")
}
